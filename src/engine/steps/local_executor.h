#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/steps/shard.h"
#include "engine/steps/step_driver.h"

namespace estafet {

// Runs one engine's steps on a shard in this process, and tells the engine of their layers.
class LocalExecutor final : public Executor {
 public:
  // With `abandons`, a step whose requests have all gone ends at the next layer.
  LocalExecutor(EngineBase& engine, Shard& shard, bool abandons)
      : engine_(engine), shard_(shard), abandons_(abandons) {}

  void launch(std::span<const Step> steps) override;
  void sample(std::span<const Step> steps, std::vector<StepMasks> masks) override;
  std::optional<std::vector<StepResult>> collect(std::span<const Step> steps) override;

 private:
  // Of a step that reports them.
  struct Layers {
    std::vector<std::shared_ptr<Event>> events;
    std::vector<Time> ends;  // of those that have been reported
  };

  void report_layers(const Step& oldest, bool wait);

  EngineBase& engine_;
  Shard& shard_;
  bool abandons_;
  std::deque<Layers> layers_;  // by step in flight
};

}  // namespace estafet
