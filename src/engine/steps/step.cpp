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

// Row 0 follows the known tokens, and row i the i-th drafted one. Every sampled row passes through here.
Sample sample_row(std::span<float> logits, const StepEntry& entry, int row) {
  const std::span<const TokenId> history = std::span(entry.tokens).first(entry.known() + row);
  return sample_token(
      logits, *entry.sampling,
      {.tokens = history, .prompt_length = entry.prompt_length, .choice = entry.choice, .mask = entry.mask});
}

void use_logits(std::span<float> logits, const StepEntry& entry, int position, EntryResult& result) {
  if (const int row = position + 1 - entry.known(); row < 0) {
    result.scores[position - entry.scored.begin] = score_token(logits, entry.tokens[position + 1], entry.top_scores);
  } else {
    result.samples[row] = sample_row(logits, entry, row);
  }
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

std::vector<EntryResult> run_step(Model& model, CacheMemory& cache, const Step& step, const LayerObserver& observer) {
  for (const StepEntry& entry : step.entries) {
    for (const PageCopy& copy : entry.pages.copies) cache.copy_page(copy);
  }
  std::vector<OutputRow> outputs;
  if (!model.forward(make_batch(step, outputs), observer)) return {};

  std::vector<EntryResult> results(step.entries.size());
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    results[index].scores.resize(entry.scored.size());
    if (entry.sampling) results[index].samples.resize(entry.drafted + 1);
  }
  const size_t vocabulary = model.vocabulary_size();
  for (int first = 0; first < count_of(outputs); first += Model::kMaxLogitRows) {
    const Range rows{first, std::min(first + Model::kMaxLogitRows, count_of(outputs))};
    const std::span<float> logits = model.logits(rows);
    model.for_each_on_host(rows.size(), [&](int row) {
      const OutputRow& output = outputs[first + row];
      use_logits(logits.subspan(row * vocabulary, vocabulary), step.entries[output.entry], output.position,
                 results[output.entry]);
    });
  }
  for (size_t index = 0; index < results.size(); ++index) drop_rejected(step.entries[index], results[index].samples);
  return results;
}

}  // namespace estafet
