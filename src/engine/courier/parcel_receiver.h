#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/courier/device_path.h"
#include "engine/steps/shard.h"
#include "net/transport.h"
#include "transfer/orders.h"
#include "transfer/progress.h"

namespace estafet {

// The half of a courier that fetches its rank's cells, straight from the ranks that hold them, and checks all that
// they send.
class ParcelReceiver {
 public:
  // `rank` counts within the engine.
  ParcelReceiver(Shard& shard, int rank, Transport& transport, DevicePath& device_path,
                 std::vector<CourierReport>& reports)
      : shard_(shard), rank_(rank), transport_(transport), device_path_(device_path), reports_(reports) {}

  // Whether a receiver made the link, and not the engine that may share its transport.
  static bool owns(LinkId link) { return link >= kFirstLink && !Transport::is_incoming(link); }

  void obey(FetchOrder order, Time now);
  void obey(const CancelOrder& order, Time now);
  void on_link_up(LinkId link);
  void on_link_down(LinkId link, const std::string& reason);
  void on_parcel(LinkId link, const wire::Parcel& parcel, std::span<const std::byte> payload, Time now);
  void on_refusal(LinkId link, const wire::Refuse& refusal);
  // Closes the links that have not been used since then.
  void close_idle_links(Time since);
  bool has_links() const { return !links_.empty(); }

 private:
  static constexpr LinkId kFirstLink = Transport::kIncomingLink / 2;

  // The parcels that come from one of the holder's ranks.
  struct Flow {
    LinkId link = 0;
    CacheLayout layout;  // of the heads that it brings
    std::optional<TransferProgress> progress;
    int awaited_payloads = 0;  // announced, and on their way from GPU to GPU
  };

  struct Fetch {
    Range tokens;
    std::vector<PageTable> tables;
    std::list<Flow> flows;  // that are incomplete
    FinishedTransfer statistics;
    bool mixed_arithmetic = false;
  };

  struct Source {
    Endpoint endpoint;
    bool up = false;
    std::vector<std::string> unsent;
    Time last_used;
  };

  using Fetches = std::map<wire::FetchId, Fetch>;

  LinkId link_to(const Endpoint& endpoint, Time now);
  void send_read(LinkId link, wire::Read read);
  static bool uses(const Fetch& fetch, LinkId link);
  void on_device_payload(wire::FetchId id, LinkId link, const wire::DevicePayload& payload,
                         std::span<const CopyRun> runs, std::optional<int> buffer);
  void finish_if_complete(Fetches::iterator entry, std::list<Flow>::iterator flow);
  void finish_if_complete(Fetches::iterator entry);
  void give_up(Fetches::iterator entry, const std::string& reason, bool lost_link = false);

  Shard& shard_;
  int rank_;
  Transport& transport_;
  DevicePath& device_path_;
  std::vector<CourierReport>& reports_;
  Fetches fetches_;
  std::map<LinkId, Source> links_;
  LinkId next_link_ = kFirstLink;
};

}  // namespace estafet
