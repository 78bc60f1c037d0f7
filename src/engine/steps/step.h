#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cache/sequence_pages.h"
#include "model/model.h"
#include "sampling/sampler.h"
#include "transfer/staging_pool.h"

namespace estafet {

// What the drafter is asked for, once an entry has run.
struct DraftOrder {
  int tokens = 0;
  uint64_t scope = 0;  // only sequences of one scope may share what the drafter caches
};

struct Draft {
  std::vector<TokenId> tokens;
  Duration time{};  // that it took to make, unless that is negligible
};

struct StepEntry {
  SequenceId sequence = 0;
  Range chunk;
  std::vector<TokenId> tokens;  // all that are known, and then the drafted ones
  ChunkPages pages;

  std::shared_ptr<const SamplingParams> sampling;  // null unless the chunk yields a token
  int prompt_length = 0;
  int choice = 0;
  std::shared_ptr<Constraint> constraint;  // until fill_masks, which leaves the mask in its place
  TokenMask mask;

  Range scored;  // the positions whose next token is scored
  int top_scores = 0;

  int drafted = 0;  // the chunk ends with so many guesses
  DraftOrder next_draft;

  int known() const { return count_of(tokens) - drafted; }
};

// All that a worker needs for one step. It shares nothing that changes, so it runs without the engine's lock.
struct Step {
  std::vector<StepEntry> entries;
  std::vector<Staging> staging;  // after the forward pass
  bool reports_layers = false;   // to a push or a trace
};

struct EntryResult {
  std::vector<Sample> samples;  // the drafted tokens that were right, and one more
  std::vector<TokenScore> scores;
  Draft draft;
};

// Call it on each step before it runs or goes to a worker, and without the engine's lock: a grammar takes its time.
void fill_masks(Step& step);

// One result an entry, or none if the observer abandoned the step. It makes no policy.
std::vector<EntryResult> run_step(Model& model, CacheMemory& cache, const Step& step, const LayerObserver& observer,
                                  const std::function<void()>& after_forward = {});

}  // namespace estafet
