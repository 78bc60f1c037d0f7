#include "engine/steps/step.h"

#include <algorithm>

namespace estafet {
namespace {

// A row whose logits are wanted.
struct OutputRow {
  int entry = 0;
  int position = 0;
};

Batch make_batch(const Step& step, std::vector<OutputRow>& outputs) {
  Batch batch;
  for (int index = 0; index < count_of(step.entries); ++index) {
    const StepEntry& entry = step.entries[index];
    const auto want = [&](int position) {
      batch.output_rows.push_back(count_of(batch.tokens) + position - entry.chunk.begin);
      outputs.push_back({.entry = index, .position = position});
    };
    for (int position = entry.scored.begin; position < entry.scored.end; ++position) want(position);
    for (int position = entry.known() - 1; entry.sampling && position < entry.chunk.end; ++position) want(position);
    batch.tokens.insert(batch.tokens.end(), entry.tokens.begin() + entry.chunk.begin,
                        entry.tokens.begin() + entry.chunk.end);
    batch.entries.push_back({.position = entry.chunk.begin,
                             .count = entry.chunk.size(),
                             .tables = entry.pages.tables,
                             .state = entry.pages.state,
                             .saves = entry.pages.saves});
  }
  return batch;
}

SampleRow row_at(const StepEntry& entry, int position) {
  const int guesses = position + 1 - entry.known();
  if (guesses < 0) return {.scored = entry.tokens[position + 1], .top_scores = entry.top_scores};
  return {.params = entry.sampling.get(),
          .settled = std::span(entry.tokens).first(entry.known()),
          .pending = std::span(entry.tokens).subspan(entry.known(), guesses),
          .prompt_length = entry.prompt_length,
          .choice = entry.choice,
          .mask = entry.mask};
}

// The samples after a wrong guess had a history that never was.
void drop_rejected(const StepEntry& entry, std::vector<Sample>& samples) {
  const auto guesses = std::span(entry.tokens).last(entry.drafted);
  const auto last = std::ranges::mismatch(samples, guesses, {}, &Sample::token).in1;
  if (last != samples.end()) samples.erase(last + 1, samples.end());
}

}  // namespace

void fill_masks(Step& step) {
  for (StepEntry& entry : step.entries) {
    if (!entry.constraint) continue;
    entry.mask = entry.constraint->next_tokens(std::span(entry.tokens).subspan(entry.prompt_length));
    entry.constraint.reset();
  }
}

std::vector<EntryResult> run_step(Model& model, CacheMemory& cache, const Step& step, const LayerObserver& observer,
                                  const std::function<void()>& after_forward) {
  for (const StepEntry& entry : step.entries) {
    for (const PageCopy& copy : entry.pages.copies) cache.copy_page(copy);
  }
  std::vector<OutputRow> outputs;
  const Batch batch = make_batch(step, outputs);
  const bool finished = model.forward(batch, observer);
  std::vector<SampleRow> rows;
  rows.reserve(outputs.size());
  for (const auto& [entry, position] : outputs) rows.push_back(row_at(step.entries[entry], position));
  if (finished && !rows.empty()) model.sample(rows);
  if (finished && after_forward) after_forward();
  std::vector<Sample> samples = model.queue().finish_step()->wait();
  if (!finished) return {};

  std::vector<EntryResult> results(step.entries.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    EntryResult& result = results[outputs[row].entry];
    if (rows[row].params != nullptr) {
      result.samples.push_back(std::move(samples[row]));
    } else {
      result.scores.push_back(std::move(*samples[row].score));
    }
  }
  for (size_t index = 0; index < results.size(); ++index) drop_rejected(step.entries[index], results[index].samples);
  return results;
}

}  // namespace estafet
