#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "transfer/lease.h"
#include "transfer/options.h"
#include "transfer/orders.h"
#include "transfer/staging_pool.h"

namespace estafet {

// `pages` keeps the lease's host pages until the copies are done.
struct LeaseStaging {
  Staging staging;
  SharedPages pages;
};

// The side of a transfer that has the KV: it keeps leases, and grants reads within them. A lease goes by the id of
// the sequence that computes it. Calls for a sequence that has none are ignored.
class Holder {
 public:
  Holder(TransferOptions options, const CacheLayout& layout, Outbox& outbox);
  void add_staging_pool(const PageGeometry& geometry, DiscardPages discard);

  // False if the reader has already left.
  bool offer(SequenceId id, const OfferRequest& offer, TokenHashes tokens, Time now);
  // The sequence has pages. The lease shares them, unless the staging pool has room.
  void attach(SequenceId id, SharedPages pages);
  // The sequence was preempted.
  void detach(SequenceId id);
  // A step is to compute up to `computed` tokens, and `pages` are those that the sequence shares by now. Returns what
  // the step must copy to the host afterwards.
  std::optional<LeaseStaging> on_scheduled(SequenceId id, SharedPages pages, int computed);
  // A running step has computed up to `computed` tokens in `layer`. True if a reader has more to be sent.
  bool on_layer_computed(SequenceId id, int computed, int layer);
  void on_computed(SequenceId id, int computed);
  // The request has finished, and the lease's time starts to run.
  void seal(SequenceId id, Time now);
  void withdraw(SequenceId id, Time now);
  void withdraw(const std::string& name, Time now);
  // Gives up the oldest conversation, which no one may ever ask for. False if there is none.
  bool evict_conversation();
  // Whatever is offered from now on may rest on KV of other arithmetic.
  void on_foreign_arithmetic() { mixed_arithmetic_ = true; }

  void on_link_up(LinkId link);
  void on_link_down(LinkId link);
  void on_message(LinkId link, wire::Open message, Time now);
  void on_message(LinkId link, const wire::Release& message, Time now);
  void on_message(LinkId link, const wire::Heartbeat& message, Time now);
  void expire(Time now);
  void on_revoked(wire::GrantId grant) { revoked_.let_go(grant); }

  int lease_count() const { return count_of(leases_); }
  bool holds_prompts() const;
  bool idle() const { return leases_.empty() && readers_.empty(); }
  const StagingPool* staging() const { return staging_ ? &*staging_ : nullptr; }

 private:
  struct Reader {
    LinkId link = 0;
    wire::FetchId fetch = 0;
    std::string lease;
    TokenHashes tokens;
    Time offer_deadline;
    int granted = 0;          // the tokens that Ready promised
    wire::GrantId grant = 0;  // none if those are none
    SharedPages pages;        // that the couriers were told of
  };

  Lease* find(SequenceId id);
  Lease* find(const std::string& name);
  void grant(Reader& reader, const Lease& lease);
  void tell_couriers(Reader& reader, const Lease& lease);
  // False if no one reads it.
  bool tell_couriers(const Lease& lease);
  void remove_readers_if(const std::function<bool(const Reader&)>& leaves);
  void extend(Lease& lease, Time now) const;
  void refuse_readers(const std::string& name, const std::string& reason, bool try_again = false);
  void end_lease(const std::string& name, const std::string& reason);

  TransferOptions options_;
  const CacheLayout& layout_;
  Outbox& outbox_;
  std::optional<StagingPool> staging_;
  std::map<SequenceId, Lease> leases_;
  std::map<std::string, SequenceId> ids_by_name_;
  std::list<Reader> readers_;  // oldest first
  EndedLeases ended_;
  Pins revoked_;
  wire::GrantId last_grant_ = 0;
  bool mixed_arithmetic_ = false;
};

}  // namespace estafet
