#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine_base.h"

namespace estafet {

// Where steps run: on the one rank in this process, or on workers. Each call has a step for each of the driver's
// engines. Steps are sampled before the next are launched, and collected in order. They stay as they are until then.
class Executor {
 public:
  virtual ~Executor() = default;

  // Starts the forward pass.
  virtual void launch(std::span<const Step> steps) = 0;
  virtual void sample(std::span<const Step> steps, std::vector<StepMasks> masks) = 0;
  // It may wait for the oldest steps. If it gives nothing instead, it wakes the driver once they have finished.
  virtual std::optional<std::vector<StepResult>> collect(std::span<const Step> steps) = 0;
  // Whether collect() is known to have its answer.
  virtual bool has_finished() const { return false; }
};

// Takes steps from engines that step together, and hands the results back. A round gives each engine's ranks its next
// step, or an empty one. Two rounds are in flight when steps overlap, and otherwise one for each stage of a pipeline.
class StepDriver {
 public:
  // The engines have the same `options`. They and the executor outlive the driver.
  StepDriver(std::vector<EngineBase*> engines, Executor& executor, const SchedulerOptions& options);

  // Launches, samples or collects one round. False if there is nothing to do until the driver is woken.
  bool advance();
  int rounds_in_flight() const { return count_of(rounds_); }

 private:
  struct Round {
    std::vector<Step> steps;  // by engine
    Time launched;
    bool has_masks = false;
    bool sampled = false;
  };

  bool launch();
  void sample(Round& round);
  bool collect();
  Time now() const { return engines_.front()->now(); }
  // A round that queues behind another costs only the time by which it follows that one.
  Time start_of(const Round& round) const { return std::max(round.launched, last_collected_); }

  std::vector<EngineBase*> engines_;
  Executor& executor_;
  SchedulerOptions options_;
  std::deque<Round> rounds_;
  Time last_collected_;
  std::optional<Duration> shortest_round_;
};

// Advances a driver whenever it is woken.
class DriverThread {
 public:
  DriverThread() = default;
  DriverThread(const DriverThread&) = delete;
  DriverThread& operator=(const DriverThread&) = delete;
  ~DriverThread() { stop(); }

  // `driver` must last until stop().
  void start(StepDriver& driver, std::function<void(const std::string&)> on_failure);
  // Any thread may call it, also before start().
  void wake();
  void stop();

 private:
  std::atomic<int> woken_ = 1;  // an int is what the kernel can wait on
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace estafet
