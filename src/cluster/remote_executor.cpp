#include "cluster/remote_executor.h"

#include <utility>

namespace estafet {

RemoteExecutor::RemoteExecutor(RankGroup& group, const Topology& topology, Range replicas, bool overlap,
                               std::function<void()> wake)
    : group_(group),
      topology_(topology),
      replicas_(replicas),
      overlap_(overlap),
      wake_(std::move(wake)),
      answered_(topology.ranks_of(replicas).size()) {}

void RemoteExecutor::launch(std::span<const Step> steps) {
  {
    const std::scoped_lock lock(mutex_);
    answers_.push_back({std::vector<StepResult>(steps.size()), count_of(answered_)});
  }
  for (int index = 0; index < count_of(steps); ++index) {
    Step step = steps[index];
    // Several adapters may be too much for one message.
    for (AdapterLoad& load : std::exchange(step.adapter_loads, {})) group_.send(ranks_of(index), std::move(load));
    group_.send(ranks_of(index), std::move(step));
  }
}

void RemoteExecutor::sample(std::span<const Step> steps, std::vector<StepMasks> masks) {
  for (int index = 0; index < count_of(steps); ++index) {
    if (steps[index].has_masks()) group_.send(ranks_of(index), control::Masks{std::move(masks[index])});
  }
}

std::optional<std::vector<StepResult>> RemoteExecutor::collect(std::span<const Step> /*steps*/) {
  if (overlap_ && !std::exchange(asked_for_oldest_, true)) {
    group_.send(topology_.ranks_of(replicas_), control::Collect{});
  }
  if (!has_finished()) return std::nullopt;
  asked_for_oldest_ = false;
  const std::scoped_lock lock(mutex_);
  std::vector<StepResult> results = std::move(answers_.front().results);
  answers_.pop_front();
  for (int& count : answered_) --count;
  return results;
}

bool RemoteExecutor::has_finished() const {
  const std::scoped_lock lock(mutex_);
  return answers_.front().missing_ranks == 0;
}

void RemoteExecutor::on_step_done(int rank, std::vector<EntryResult> results) {
  {
    const std::scoped_lock lock(mutex_);
    Answers& answers = answers_.at(answered_[rank - topology_.ranks_of(replicas_).begin]++);
    if (topology_.reports_tokens(rank)) {
      answers.results[topology_.replica_of(rank) - replicas_.begin].entries = std::move(results);
    }
    if (--answers.missing_ranks > 0) return;
  }
  wake_();
}

}  // namespace estafet
