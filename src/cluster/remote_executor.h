#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "cluster/rank_group.h"
#include "engine/steps/step_driver.h"

namespace estafet {

// Runs steps on the workers of replicas that step together: one, or all if their ranks share experts.
class RemoteExecutor final : public Executor {
 public:
  // `overlap` is what the workers were told at their start.
  RemoteExecutor(RankGroup& group, const Topology& topology, Range replicas, bool overlap, std::function<void()> wake);

  void launch(std::span<const Step> steps) override;
  void sample(std::span<const Step> steps, std::vector<StepMasks> masks) override;
  std::optional<std::vector<StepResult>> collect(std::span<const Step> steps) override;
  bool has_finished() const override;

  // Called by the group's threads.
  void on_step_done(int rank, std::vector<EntryResult> results);

 private:
  struct Answers {
    std::vector<StepResult> results;  // by replica
    int missing_ranks = 0;
  };

  Range ranks_of(int index) const { return topology_.ranks_of({replicas_.begin + index, replicas_.begin + index + 1}); }

  RankGroup& group_;
  Topology topology_;
  Range replicas_;
  bool overlap_;
  std::function<void()> wake_;
  bool asked_for_oldest_ = false;

  mutable std::mutex mutex_;
  std::deque<Answers> answers_;  // by round in flight
  std::vector<int> answered_;    // by rank, how many of those rounds
};

}  // namespace estafet
