#include "transfer/holder.h"

#include <algorithm>
#include <chrono>

#include "transfer/pairing.h"

namespace estafet {
namespace {

using Cause = EndedLeases::Cause;

constexpr const char* kLeaseIsGone = "the holder has no such lease: it expired, was released or never existed";
constexpr const char* kRequestEnded = "the holder rejected or aborted the request, or its lease expired";

// A prompt's lease leaves out the last token, so only the last step computes past it.
int settled_after(const Lease& lease, int computed) {
  const int total = lease.tokens.tokens;
  if (computed > total || lease.handover == Handover::kConversation) return total;
  return std::min(computed, total - 1);
}

}  // namespace

Holder::Holder(TransferOptions options, const CacheLayout& layout, Outbox& outbox)
    : options_(std::move(options)), layout_(layout), outbox_(outbox), revoked_(options_.ranks()) {}

void Holder::add_staging_pool(const PageGeometry& geometry, DiscardPages discard) {
  staging_.emplace(parts_of(layout_), geometry, std::move(discard));
}

bool Holder::offer(SequenceId id, const OfferRequest& offer, TokenHashes tokens, Time now) {
  if (find(offer.lease) != nullptr) end_lease(offer.lease, "another request took the same id");
  if (ended_.take(offer.lease, now) == Cause::kReaderLeft) {
    ended_.remember(offer.lease, Cause::kHolderLeft, now);
    return false;
  }
  const Settled nothing{.total = tokens.tokens};
  leases_[id] = {.name = offer.lease, .handover = offer.handover, .tokens = std::move(tokens), .settled = nothing};
  ids_by_name_[offer.lease] = id;
  return true;
}

void Holder::attach(SequenceId id, SharedPages pages) {
  Lease* lease = find(id);
  if (lease == nullptr) return;
  const bool stages = staging_ && lease->handover == Handover::kPrompt;
  SharedPages host_pages = stages ? staging_->reserve(lease->tokens.tokens) : nullptr;
  lease->on_host = host_pages != nullptr;
  lease->pages = lease->on_host ? std::move(host_pages) : std::move(pages);
  for (Reader& reader : readers_) {
    if (reader.lease == lease->name) grant(reader, *lease);
  }
}

void Holder::detach(SequenceId id) {
  Lease* lease = find(id);
  if (lease == nullptr) return;
  lease->pages = nullptr;
  lease->staged = lease->settled.tokens = lease->settled.layers = 0;
  refuse_readers(lease->name, "the request was preempted", /*try_again=*/true);
}

std::optional<LeaseStaging> Holder::on_scheduled(SequenceId id, SharedPages pages, int computed) {
  Lease* lease = find(id);
  if (lease == nullptr) return std::nullopt;
  if (!lease->on_host) {
    lease->pages = std::move(pages);
    return std::nullopt;
  }
  const int settled = settled_after(*lease, computed);
  const Range gained{std::exchange(lease->staged, settled), settled};
  return LeaseStaging{{pages->tables(), lease->pages->tables(), gained, lease->tokens.tokens}, lease->pages};
}

bool Holder::on_layer_computed(SequenceId id, int computed, int layer) {
  Lease* lease = find(id);
  if (lease == nullptr || lease->on_host || computed <= lease->tokens.tokens) return false;
  lease->settled.layers = layer + 1;
  return tell_couriers(*lease);
}

void Holder::on_computed(SequenceId id, int computed) {
  Lease* lease = find(id);
  if (lease == nullptr) return;
  lease->settled.tokens = settled_after(*lease, computed);
  tell_couriers(*lease);
}

void Holder::seal(SequenceId id, Time now) {
  Lease* lease = find(id);
  if (lease == nullptr) return;
  const bool prompt = lease->handover == Handover::kPrompt;
  lease->expiry = now + (prompt ? options_.lease_duration : options_.conversation_lease_duration);
}

void Holder::withdraw(SequenceId id, Time now) {
  if (const Lease* lease = find(id)) withdraw(std::string(lease->name), now);
}

void Holder::withdraw(const std::string& name, Time now) {
  const bool heard = std::ranges::any_of(readers_, [&](const Reader& reader) { return reader.lease == name; });
  end_lease(name, kRequestEnded);
  if (!heard) ended_.remember(name, Cause::kHolderLeft, now);
}

bool Holder::evict_conversation() {
  for (const auto& [id, lease] : leases_) {
    if (lease.handover != Handover::kConversation) continue;
    end_lease(std::string(lease.name), "the holder needed the pages");
    return true;
  }
  return false;
}

void Holder::on_link_up(LinkId link) { outbox_.send(link, make_hello(options_, layout_)); }

// The leases stay, since the reader may connect again.
void Holder::on_link_down(LinkId link) {
  remove_readers_if([&](const Reader& reader) { return reader.link == link; });
}

void Holder::on_message(LinkId link, wire::Open message, Time now) {
  Lease* lease = find(message.lease);
  if (lease == nullptr) {
    const bool ended = ended_.take(message.lease, now) == Cause::kHolderLeft;
    if (ended || message.wait_milliseconds <= 0) {
      outbox_.send(link, wire::Refuse{.fetch = message.fetch, .reason = ended ? kRequestEnded : kLeaseIsGone});
      return;
    }
  }
  const Time offer_deadline = now + message.wait();
  readers_.push_back({.link = link,
                      .fetch = message.fetch,
                      .lease = std::move(message.lease),
                      .tokens = {.tokens = message.tokens, .hashes = std::move(message.hashes)},
                      .offer_deadline = offer_deadline});
  if (lease == nullptr) return;
  extend(*lease, now);
  if (lease->pages) grant(readers_.back(), *lease);
}

void Holder::on_message(LinkId /*link*/, const wire::Release& message, Time now) {
  const Lease* lease = find(message.lease);
  // A reader can have everything before the last step has ended. That step is left to finish, and to be counted.
  const bool far_from_done = lease != nullptr && !lease->expiry && lease->settled.layers == 0;
  if (far_from_done) outbox_.events.emplace_back(OfferUnwanted{ids_by_name_.at(message.lease)});
  if (lease == nullptr && message.may_precede_offer) ended_.remember(message.lease, Cause::kReaderLeft, now);
  end_lease(message.lease, "the lease was released");
}

void Holder::on_message(LinkId link, const wire::Heartbeat& message, Time now) {
  for (const Reader& reader : readers_) {
    Lease* lease = reader.link == link ? find(reader.lease) : nullptr;
    if (lease != nullptr) extend(*lease, now);
  }
  outbox_.send(link, message);
}

void Holder::expire(Time now) {
  std::vector<std::string> expired;
  for (const auto& [id, lease] : leases_) {
    if (!lease.expiry || *lease.expiry > now) continue;
    expired.push_back(lease.name);
    if (lease.handover == Handover::kPrompt) outbox_.events.emplace_back(LeaseExpired{lease.name});
  }
  for (const std::string& name : expired) withdraw(name, now);

  remove_readers_if([&](const Reader& reader) {
    if (reader.offer_deadline > now || find(reader.lease) != nullptr) return false;
    outbox_.send(reader.link, wire::Refuse{.fetch = reader.fetch, .reason = "the prefill request never arrived"});
    ended_.remember(reader.lease, Cause::kReaderLeft, now);
    return true;
  });
}

bool Holder::holds_prompts() const {
  return std::ranges::any_of(leases_, [](const auto& entry) { return entry.second.handover == Handover::kPrompt; });
}

Lease* Holder::find(SequenceId id) {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

Lease* Holder::find(const std::string& name) {
  const auto found = ids_by_name_.find(name);
  return found == ids_by_name_.end() ? nullptr : find(found->second);
}

void Holder::grant(Reader& reader, const Lease& lease) {
  const int matching = lease.tokens.matching(reader.tokens);
  const bool usable = std::ranges::all_of(layout_.placements, [&](const Placement& placement) {
    return has_prefix(placement.part, lease.tokens.tokens, matching);
  });
  reader.granted = usable ? matching : 0;
  if (reader.granted > 0) {
    reader.grant = ++last_grant_;
    tell_couriers(reader, lease);
  }
  outbox_.send(reader.link,
               wire::Ready{.fetch = reader.fetch, .matching_tokens = reader.granted, .grant = reader.grant});
}

void Holder::tell_couriers(Reader& reader, const Lease& lease) {
  reader.pages = lease.pages;
  outbox_.orders.emplace_back(GrantOrder{.grant = reader.grant,
                                         .key = grant_key(options_.incarnation, lease.name),
                                         .tokens = reader.granted,
                                         .settled = lease.settled,
                                         .tables = lease.pages->tables(),
                                         .staged = lease.on_host,
                                         .mixed_arithmetic = mixed_arithmetic_});
}

bool Holder::tell_couriers(const Lease& lease) {
  bool is_read = false;
  for (Reader& reader : readers_) {
    if (reader.grant == 0 || reader.lease != lease.name) continue;
    tell_couriers(reader, lease);
    is_read = true;
  }
  return is_read;
}

void Holder::remove_readers_if(const std::function<bool(const Reader&)>& leaves) {
  readers_.remove_if([&](const Reader& reader) {
    if (!leaves(reader)) return false;
    if (reader.grant != 0) {
      revoked_.add(reader.grant, reader.pages);
      outbox_.orders.emplace_back(RevokeOrder{reader.grant});
    }
    return true;
  });
}

void Holder::extend(Lease& lease, Time now) const {
  if (lease.expiry) lease.expiry = std::max(*lease.expiry, now + options_.lease_duration * 2 / 3);
}

void Holder::refuse_readers(const std::string& name, const std::string& reason, bool try_again) {
  remove_readers_if([&](const Reader& reader) {
    if (reader.lease != name) return false;
    outbox_.send(reader.link, wire::Refuse{.fetch = reader.fetch, .try_again = try_again, .reason = reason});
    return true;
  });
}

void Holder::end_lease(const std::string& name, const std::string& reason) {
  refuse_readers(name, reason);
  if (const auto entry = ids_by_name_.extract(name)) leases_.erase(entry.mapped());
}

}  // namespace estafet
