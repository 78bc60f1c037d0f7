#include "engine/step.h"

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
    if (entry.sampling) want(entry.chunk.end - 1);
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

void use_logits(std::span<float> logits, const StepEntry& entry, int position, EntryResult& result) {
  if (position + 1 < count_of(entry.tokens)) {
    result.scores[position - entry.scored.begin] = score_token(logits, entry.tokens[position + 1], entry.top_scores);
  } else {
    result.sample =
        sample_token(logits, *entry.sampling,
                     {.tokens = entry.tokens, .prompt_length = entry.prompt_length, .choice = entry.choice});
  }
}

}  // namespace

std::vector<EntryResult> run_step(Model& model, CacheMemory& cache, const Step& step, const LayerObserver& observer) {
  for (const StepEntry& entry : step.entries) {
    for (const PageCopy& copy : entry.pages.copies) cache.copy_page(copy);
  }
  std::vector<OutputRow> outputs;
  if (!model.forward(make_batch(step, outputs), observer)) return {};

  std::vector<EntryResult> results(step.entries.size());
  for (size_t index = 0; index < results.size(); ++index) {
    results[index].scores.resize(step.entries[index].scored.size());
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
  return results;
}

}  // namespace estafet
