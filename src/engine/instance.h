#pragma once

#include <memory>
#include <optional>

#include "engine/courier.h"
#include "engine/instance_base.h"
#include "engine/shard.h"

namespace estafet {

// An engine whose one rank is in its own process.
class Instance : public InstanceBase {
 public:
  Instance(Model& model, const EngineOptions& options, EngineObserver& observer, std::unique_ptr<Transport> transport,
           TimeSource now, Drafter* drafter = nullptr);

  CellAccess& cells() override { return *shard_; }
  // Steps run in the order in which they were taken.
  void run(const Step& step);

 private:
  Instance(std::unique_ptr<Shard> shard, const EngineOptions& options, EngineObserver& observer,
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
  std::optional<Courier> courier_;  // with a transport
};

}  // namespace estafet
