#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/page_pools.h"
#include "transfer/messages.h"
#include "transfer/options.h"
#include "transfer/orders.h"
#include "transfer/ticket.h"

namespace estafet {

// The side of a transfer that wants the KV: it keeps links to holders, and checks all that they send. A fetch
// goes by its sequence's id, and ends with FetchDone, FetchFailed or cancel().
class Fetcher {
 public:
  Fetcher(TransferOptions options, const CacheLayout& layout, Outbox& outbox);

  void start(SequenceId id, FetchRequest request, TokenHashes tokens, Time now);
  // After FetchReady.
  void read(SequenceId id, Range tokens, SharedPages pages);
  // Ignored for a sequence with no fetch.
  void cancel(SequenceId id, Time now);
  // Tells the holder that no fetch will come.
  void release(const FetchRequest& request, Time now);
  // Fails the fetches that are ready but have no pages here.
  void give_up_waiting(Time now);

  void on_link_down(LinkId link, const std::string& reason, Time now);
  void on_message(LinkId link, wire::Hello message, Time now);
  void on_message(LinkId link, const wire::Ready& message, Time now);
  void on_message(LinkId link, const wire::Refuse& message, Time now);
  void on_message(LinkId link, wire::Referral message, Time now);
  void on_message(LinkId link, const wire::Heartbeat& message, Time now);
  void on_ended(const FetchEnded& report, Time now);
  // Sends heartbeats, and drops links that are silent or unused.
  void keep_alive(Time now);

  bool has_links() const { return !peers_.empty(); }
  // No fetch is under way, and no release waits for a link.
  bool idle() const;

 private:
  enum class Stage : uint8_t { kConnecting, kOpened, kReady, kReading, kDone };

  struct Fetch {
    SequenceId sequence = 0;
    FetchRequest request;
    TokenHashes tokens;
    int reconnections = 0;
    bool referred = false;
    LinkId link = 0;
    Stage stage = Stage::kConnecting;
    wire::GrantId grant = 0;
    bool foreign_arithmetic = false;
    FinishedTransfer statistics;  // of the ranks that have their cells
  };

  struct Peer {
    Endpoint endpoint;
    std::optional<wire::Hello> hello;
    std::vector<std::vector<Route>> routes;
    std::vector<wire::Release> unsent;
    int fetches = 0;
    Time last_heard;
    Time last_used;
    Time last_heartbeat;
  };

  using Fetches = std::map<wire::FetchId, Fetch>;

  std::optional<std::string> meet(Peer& peer) const;
  LinkId link_to(const Endpoint& endpoint, Time now);
  void attempt(Fetch fetch, Time now);
  void open(Fetches::iterator entry, Time now);
  Fetches::iterator find_sequence(SequenceId id);
  Fetches::iterator find_addressee(LinkId link, wire::FetchId fetch, Time now);
  std::vector<Fetches::iterator> fetches_on(LinkId link);
  Fetch take(Fetches::iterator entry, Time now);
  void finish(Fetches::iterator entry, Time now);
  void restart(Fetch fetch, Time now);
  void abandon(Fetches::iterator entry, const std::string& reason, Time now);
  void report_failure(const Fetch& fetch, const std::string& reason);
  void drop_peer(LinkId link, const std::string& reason, Time now);
  void forget_peer(LinkId link);

  TransferOptions options_;
  const CacheLayout& layout_;
  Outbox& outbox_;
  Fetches fetches_;
  Pins written_;
  std::map<LinkId, Peer> peers_;
  wire::FetchId next_fetch_ = 1;
  LinkId next_link_ = 1;
};

}  // namespace estafet
