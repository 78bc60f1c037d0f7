#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "backend/linear.h"
#include "engine/steps/step.h"
#include "engine/steps/step_images.h"
#include "model/model.h"

namespace estafet {

// A rank's copy of a sequence, which each step brings up to date.
struct SequenceCopy {
  SequenceSetup setup;
  std::vector<TokenId> tokens;
  PageTables tables;
  std::vector<TokenId> sampled;  // after `tokens`. Kept for the drafter, since no step brings a sequence's last tokens
};

// Runs steps on a model, and makes no policy. Each step gets forward(), sample() and collect(), and stays as it is
// until the last. A step is sampled before the next one's forward(), and may be collected after it.
class StepRunner {
 public:
  StepRunner(Model& model, CacheMemory& cache) : model_(model), cache_(cache) {}

  void load_adapter(const AdapterLoad& load);
  // False if the observer abandoned the step.
  bool forward(const Step& step, const LayerObserver& observer);
  void sample(const Step& step, const StepMasks& masks);
  // Waits for the oldest step. One result an entry, or none if it was abandoned.
  std::vector<EntryResult> collect(const Step& step);

  // Null once a step has said that it has ended.
  const SequenceCopy* find(SequenceId sequence) const;
  // These two are for an entry whose sequence has not ended, straight after the step was collected.
  void keep_samples(const StepEntry& entry, const EntryResult& result);
  // All its tokens, up to its samples.
  std::vector<TokenId> tokens_after(const StepEntry& entry, const EntryResult& result) const;

 private:
  struct Launched {
    std::unique_ptr<StepCompletion> completion;
    bool abandoned = false;
  };

  void add_to_batch(const StepEntry& entry);

  Model& model_;
  CacheMemory& cache_;
  std::unordered_map<SequenceId, SequenceCopy> sequences_;
  std::unordered_map<int, std::unique_ptr<LoadedAdapter>> adapters_;  // by slot
  StepImages images_;
  Batch batch_;
  std::vector<SampleRow> rows_;
  std::deque<Launched> launched_;
  // The tokens of the samples of the latest step that was collected, and of the one before it.
  std::vector<TokenId> latest_tokens_;
  std::vector<TokenId> earlier_tokens_;
};

}  // namespace estafet
