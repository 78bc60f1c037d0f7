#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "engine/drafting/drafter.h"
#include "engine/steps/step_runner.h"
#include "scheduler/scheduler.h"

// Drafters that run a network.
namespace estafet {

// Drafts with a head of the served model. A sequence for whose guesses the cache has no room gets no draft.
class HeadDrafter final : public Drafter {
 public:
  // `head` must outlive the drafter.
  HeadDrafter(DraftHead& head, std::function<Time()> now) : head_(head), now_(std::move(now)) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;

 private:
  DraftHead& head_;
  std::function<Time()> now_;
};

// Lets a smaller model of the same vocabulary sample ahead, with each request's own settings and random numbers.
//
// Between calls it keeps nothing but a prefix cache, so rejected guesses, windows, state and sequences that have ended
// need no handling of their own.
class ModelDrafter final : public Drafter {
 public:
  // The sequences of one call get drafts while they have no more than `context` tokens together. `model` must outlive
  // the drafter.
  ModelDrafter(Model& model, int context, int steps_at_once, std::function<Time()> now);

  int64_t cache_bytes() const { return cache_.layout().budget; }
  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;

 private:
  void add_sequences(std::span<const DraftRequest> requests);
  void run_round(std::span<const DraftRequest> requests, std::span<Draft> drafts);

  int context_;
  int steps_at_once_;
  std::function<Time()> now_;
  CacheMemory& cache_;
  PagePools pools_;
  Scheduler scheduler_;
  StepRunner runner_;
  SequenceId first_id_ = 1;  // of this call's first request. The others follow it
  std::vector<SequenceId> ended_;
};

}  // namespace estafet
