#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "engine/courier/device_path.h"
#include "engine/steps/shard.h"
#include "net/transport.h"
#include "transfer/orders.h"
#include "transfer/progress.h"

namespace estafet {

// The half of a courier that serves reads, within what its engine has granted.
class ParcelSender {
 public:
  ParcelSender(Shard& shard, Transport& transport, DevicePath& device_path, std::vector<CourierReport>& reports)
      : shard_(shard), transport_(transport), device_path_(device_path), reports_(reports) {}

  void obey(GrantOrder order, Time now);
  void obey(const RevokeOrder& order, Time now);
  void on_read(LinkId link, wire::Read read, Time now);
  void on_link_down(LinkId link);
  // False if there is nothing to send, or no room for it.
  bool send_parcel(Time now);

 private:
  // The parcels that answer one Read.
  struct Flow {
    LinkId link = 0;
    wire::Read read;
    CacheLayout layout;  // of the heads that are read
    // Empty until the grant has come from the engine. A peer's read can overtake it.
    std::optional<TransferProgress> progress;
  };

  // False if the flow is over before it began.
  bool open(Flow& flow, Time now);

  Shard& shard_;
  Transport& transport_;
  DevicePath& device_path_;
  std::vector<CourierReport>& reports_;
  std::map<wire::GrantId, GrantOrder> grants_;
  wire::GrantId newest_grant_ = 0;
  std::list<Flow> flows_;  // oldest first
};

}  // namespace estafet
