#include "transfer/holder.h"

#include <algorithm>
#include <chrono>

#include "transfer/identity.h"

namespace estafet {
namespace {

using Cause = EndedLeases::Cause;

constexpr int64_t kMaxOfferWaitMilliseconds = int64_t{24} * 3600 * 1000;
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
    : options_(std::move(options)), layout_(layout), outbox_(outbox) {
  if (options_.host_pages == 0) return;
  staging_.emplace(
      parts_of(layout),
      PageGeometry{.block_size = layout.block_size, .pages = options_.host_pages, .budget = options_.host_budget});
}

bool Holder::offer(SequenceId id, const OfferRequest& offer, TokenHashes tokens, Time now) {
  if (find(offer.lease) != nullptr) end_lease(offer.lease, "another request took the same id");
  if (ended_.take(offer.lease, now) == Cause::kReaderLeft) {
    ended_.remember(offer.lease, Cause::kHolderLeft, now);
    return false;
  }
  leases_[id] = {.name = offer.lease, .handover = offer.handover, .tokens = std::move(tokens)};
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
  lease->staged = lease->settled = lease->settled_layers = 0;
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
  lease->settled_layers = layer + 1;
  return std::ranges::any_of(readers_, [&](const Reader& reader) { return reader.lease == lease->name; });
}

void Holder::on_computed(SequenceId id, int computed) {
  if (Lease* lease = find(id)) lease->settled = settled_after(*lease, computed);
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
  readers_.remove_if([&](const Reader& reader) { return reader.link == link; });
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
  const std::chrono::milliseconds wait(std::clamp<int64_t>(message.wait_milliseconds, 0, kMaxOfferWaitMilliseconds));
  readers_.push_back({.link = link,
                      .fetch = message.fetch,
                      .lease = std::move(message.lease),
                      .tokens = {.tokens = message.tokens, .hashes = std::move(message.hashes)},
                      .offer_deadline = now + wait});
  if (lease == nullptr) return;
  extend(*lease, now);
  if (lease->pages) grant(readers_.back(), *lease);
}

void Holder::on_message(LinkId link, const wire::Read& message, Time now) {
  const auto reader = std::ranges::find_if(
      readers_, [&](const Reader& candidate) { return candidate.link == link && candidate.fetch == message.fetch; });
  if (reader == readers_.end()) return;  // its refusal is on the way
  const Range tokens = message.tokens;
  if (!reader->granted || reader->progress || tokens.empty() || tokens.begin < 0 || tokens.end != *reader->granted) {
    outbox_.send(link, wire::Refuse{.fetch = message.fetch, .reason = "the read lies outside the lease"});
    readers_.erase(reader);
    return;
  }
  reader->progress.emplace(layout_, tokens, now);
  extend(*find(reader->lease), now);
}

void Holder::on_message(LinkId /*link*/, const wire::Release& message, Time now) {
  const Lease* lease = find(message.lease);
  // A reader can have everything before the last step has ended. That step is left to finish, and to be counted.
  const bool far_from_done = lease != nullptr && !lease->expiry && lease->settled_layers == 0;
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

  readers_.remove_if([&](const Reader& reader) {
    if (reader.offer_deadline > now || find(reader.lease) != nullptr) return false;
    outbox_.send(reader.link, wire::Refuse{.fetch = reader.fetch, .reason = "the prefill request never arrived"});
    ended_.remember(reader.lease, Cause::kReaderLeft, now);
    return true;
  });
}

std::optional<OutgoingParcel> Holder::next_parcel(const std::function<bool(LinkId)>& has_room, int64_t max_bytes,
                                                  Time now) {
  for (Reader& reader : readers_) {
    if (!reader.progress || reader.progress->complete() || !has_room(reader.link)) continue;
    const Lease& lease = *find(reader.lease);
    std::vector<Slice> slices =
        reader.progress->next_slices([&](const Part& part) { return lease.settled_rows_of(part); }, max_bytes);
    if (slices.empty()) continue;

    const CacheLayout& layout = lease.on_host ? staging_->layout() : layout_;
    std::vector<CopyRun> runs = plan_packing(view_of(layout, *lease.pages), slices);
    reader.progress->advance(slices);
    reader.progress->record(runs, now);
    if (reader.progress->complete()) outbox_.events.emplace_back(reader.progress->statistics());
    const int64_t bytes = parcel_bytes(layout, slices);
    return OutgoingParcel{.link = reader.link,
                          .header = {.fetch = reader.fetch, .slices = std::move(slices)},
                          .bytes = bytes,
                          .from_host = lease.on_host,
                          .runs = std::move(runs),
                          .pages = lease.pages};
  }
  return std::nullopt;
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
  outbox_.send(reader.link, wire::Ready{.fetch = reader.fetch, .matching_tokens = *reader.granted});
}

void Holder::extend(Lease& lease, Time now) const {
  if (lease.expiry) lease.expiry = std::max(*lease.expiry, now + options_.lease_duration * 2 / 3);
}

void Holder::refuse_readers(const std::string& name, const std::string& reason, bool try_again) {
  readers_.remove_if([&](const Reader& reader) {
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
