#pragma once

#include <memory>
#include <optional>

#include "engine/courier/courier.h"
#include "engine/engine_base.h"
#include "engine/steps/local_executor.h"

namespace estafet {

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
