#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/courier/courier.h"
#include "engine/engine_base.h"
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

// An engine whose one rank is in the same process. cluster/sharded_engine.h has the one whose ranks are workers.
class LocalEngine : public EngineBase {
 public:
  // Allocates the model's cache. `transport` is given exactly when options.transfer is, and `drafter` when
  // options.speculation is. The model, the observer and the drafter must outlive the engine.
  LocalEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
              std::unique_ptr<Transport> transport, TimeSource now, Drafter* drafter = nullptr);

  CellAccess& cells() override { return *shard_; }
  StepDriver& driver() { return driver_; }

 private:
  LocalEngine(std::unique_ptr<Shard> shard, const EngineOptions& options, EngineObserver& observer,
              std::unique_ptr<Transport> transport, TimeSource now);

  void on_possible_step() override {}
  void discard(bool staged, int pool, Range pages) override { shard_->discard(staged, pool, pages); }
  void give_order(CourierOrder order) override;
  Duration move_parcels() override;
  void pass_reports_on();

  void on_link_up(LinkId link) override;
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override;
  void on_link_down(LinkId link, const std::string& reason) override;

  std::unique_ptr<Shard> shard_;
  LocalExecutor executor_;
  StepDriver driver_;
  std::optional<Courier> courier_;  // with a transport
};

// A LocalEngine on real time, driven by threads that end with it.
std::unique_ptr<Engine> start_engine(Model& model, const EngineOptions& options, EngineObserver& observer,
                                     std::unique_ptr<Transport> transport = nullptr, Drafter* drafter = nullptr);

}  // namespace estafet
