#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <thread>

#include "base/recent_map.h"
#include "engine/engine.h"
#include "net/transport.h"
#include "transfer/messages.h"
#include "transfer/options.h"

namespace estafet {

// The side channel of a head with several ranks. A reader that knows only the instance asks here for a lease, and is
// referred to the address that the lease's rank bound. No KV passes through.
class LeaseDirectory : private TransportListener {
 public:
  // The ranks must outlive this.
  LeaseDirectory(std::span<const std::unique_ptr<Engine>> ranks, TransferOptions options,
                 std::unique_ptr<Transport> transport);

  const Ticket& address() const { return address_; }

  // Any thread may call these. Every rank has been told of a declined lease, so any of them can say so to its reader.
  void on_submitted(const std::string& lease, int rank);
  void on_declined(const std::string& lease);

 private:
  // What either leg has left for the other.
  struct Entry {
    std::optional<int> rank;  // empty if the reader gave up before the prompt came
    bool referred = false;
  };

  struct Reader {
    LinkId link = 0;
    wire::FetchId fetch = 0;
    std::string lease;
    Time deadline;
  };

  void run(const std::stop_token& stop);
  // Returns how long the rest may be left.
  Duration answer_readers();

  // These need the lock.
  bool answer(const Reader& reader, Time now);
  void refuse(const Reader& reader, const std::string& reason);
  void release(const wire::Release& message);
  void release_at(int rank, const wire::Release& message);

  void on_link_up(LinkId link) override;
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override;
  void on_link_down(LinkId link, const std::string& reason) override;

  std::span<const std::unique_ptr<Engine>> ranks_;
  TransferOptions options_;
  std::unique_ptr<Transport> transport_;
  Ticket address_;

  std::mutex mutex_;
  RecentMap<Entry> entries_;
  std::list<Reader> readers_;

  std::jthread thread_;
};

}  // namespace estafet
