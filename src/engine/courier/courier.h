#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/courier/parcel_receiver.h"
#include "engine/courier/parcel_sender.h"

namespace estafet {

// Moves one rank's cells to and from other instances' ranks, on its engine's orders. It makes no policy. The thread
// that polls the transport calls it.
class Courier {
 public:
  Courier(Shard& shard, int rank, Transport& transport, Duration idle_link_duration)
      : device_path_(shard.cache(), transport),
        sender_(shard, transport, device_path_, reports_),
        receiver_(shard, rank, transport, device_path_, reports_),
        idle_link_duration_(idle_link_duration) {}
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  void obey(CourierOrder order, Time now);
  // Sends a few parcels. Returns how long the transport may then sleep.
  Duration work(Time now);
  std::vector<CourierReport> take_reports() { return std::exchange(reports_, {}); }

  void on_link_up(LinkId link) { receiver_.on_link_up(link); }
  // False if the message is not for a courier.
  bool on_message(LinkId link, std::string_view header, std::span<const std::byte> payload, Time now);
  void on_link_down(LinkId link, const std::string& reason);

 private:
  std::vector<CourierReport> reports_;
  DevicePath device_path_;
  ParcelSender sender_;
  ParcelReceiver receiver_;
  Duration idle_link_duration_;
};

}  // namespace estafet
