#include "engine/steps/step_driver.h"

#include <algorithm>
#include <utility>

#include "engine/engine_thread.h"

namespace estafet {

StepDriver::StepDriver(std::vector<EngineBase*> engines, Executor& executor, const SchedulerOptions& options)
    : engines_(std::move(engines)), executor_(executor), options_(options) {}

bool StepDriver::advance() {
  if (rounds_.empty()) return launch();
  if (Round& latest = rounds_.back(); !latest.sampled) {
    // A mask follows from the token that the round before chose.
    if (latest.has_masks && options_.overlap && rounds_.size() > 1) return collect();
    sample(latest);
    return true;
  }
  // What a finished round sets free can join the next one.
  return (!executor_.has_finished() && launch()) || collect();
}

bool StepDriver::launch() {
  if (rounds_in_flight() == options_.steps_in_flight()) return false;
  std::vector<Step> steps;
  steps.reserve(engines_.size());
  for (EngineBase* engine : engines_) steps.push_back(engine->take_step().value_or(Step{}));
  if (std::ranges::all_of(steps, [](const Step& step) { return step.entries.empty(); })) return false;
  const bool has_masks = std::ranges::any_of(steps, &Step::has_masks);
  rounds_.push_back({.steps = std::move(steps), .launched = now(), .has_masks = has_masks});
  executor_.launch(rounds_.back().steps);
  return true;
}

void StepDriver::sample(Round& round) {
  std::vector<StepMasks> masks(engines_.size());
  if (round.has_masks) {
    // While the forward pass still runs, waiting costs nothing.
    const Time deadline = std::max(now(), start_of(round) + shortest_round_.value_or(Duration{})) + kMaskGrace;
    for (size_t index = 0; index < engines_.size(); ++index) {
      if (round.steps[index].has_masks()) masks[index] = engines_[index]->take_masks(round.steps[index], deadline);
    }
  }
  round.sampled = true;
  executor_.sample(round.steps, std::move(masks));
}

bool StepDriver::collect() {
  const Round& round = rounds_.front();
  std::optional<std::vector<StepResult>> results = executor_.collect(round.steps);
  if (!results) return false;
  const Time start = start_of(round);
  last_collected_ = now();
  shortest_round_ = std::min(shortest_round_.value_or(Duration::max()), last_collected_ - start);
  for (size_t index = 0; index < engines_.size(); ++index) {
    const Step& step = round.steps[index];
    if (!step.entries.empty()) engines_[index]->finish_step(step, std::move((*results)[index]), start, last_collected_);
  }
  rounds_.pop_front();
  return true;
}

void DriverThread::start(StepDriver& driver, std::function<void(const std::string&)> on_failure) {
  const auto take_turn = [this, &driver] {
    woken_.wait(0);
    woken_ = 0;
    while (driver.advance()) {
    }
    return !stopping_;
  };
  thread_ = repeat_on_thread("estafet-steps", take_turn, std::move(on_failure));
}

void DriverThread::wake() {
  woken_ = 1;
  woken_.notify_one();
}

void DriverThread::stop() {
  stopping_ = true;
  wake();
  thread_ = {};
}

}  // namespace estafet
