#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cache/sequence_pages.h"
#include "model/model.h"
#include "sampling/sampler.h"
#include "transfer/staging_pool.h"

namespace estafet {

struct StepEntry {
  SequenceId sequence = 0;
  Range chunk;
  std::vector<TokenId> tokens;  // all that are known
  ChunkPages pages;

  std::shared_ptr<const SamplingParams> sampling;  // null unless the chunk yields a token
  int prompt_length = 0;
  int choice = 0;

  Range scored;  // the positions whose next token is scored
  int top_scores = 0;
};

// All that a worker needs for one step. It shares nothing that changes, so it runs without the engine's lock.
struct Step {
  std::vector<StepEntry> entries;
  std::vector<Staging> staging;  // after the forward pass
};

struct EntryResult {
  std::optional<Sample> sample;
  std::vector<TokenScore> scores;
};

// One result an entry, or none if the observer abandoned the step. It makes no policy.
std::vector<EntryResult> run_step(Model& model, CacheMemory& cache, const Step& step, const LayerObserver& observer);

}  // namespace estafet
