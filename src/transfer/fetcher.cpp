#include "transfer/fetcher.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "transfer/pairing.h"

namespace estafet {
namespace {

constexpr int kMaxReconnections = 2;
// Recomputing beats waiting out a long lease for a holder that has stopped answering.
constexpr Duration kMaxSilence = std::chrono::seconds(10);
// The transport gives up sooner, and says why.
constexpr Duration kMaxConnectingTime = std::chrono::seconds(25);

// Often enough for both the holder's lease and the reader's patience.
Duration heartbeat_interval(const wire::Hello& holder, Duration patience) {
  constexpr int kHeartbeatsPerLease = 6;
  const double lease_seconds = static_cast<double>(holder.lease_milliseconds) / 1000;
  return from_seconds(std::clamp(lease_seconds, 0.0, to_seconds(patience))) / kHeartbeatsPerLease;
}

}  // namespace

Fetcher::Fetcher(TransferOptions options, const CacheLayout& layout, Outbox& outbox)
    : options_(std::move(options)), layout_(layout), outbox_(outbox), written_(options_.ranks()) {}

void Fetcher::start(SequenceId id, FetchRequest request, TokenHashes tokens, Time now) {
  attempt({.sequence = id, .request = std::move(request), .tokens = std::move(tokens)}, now);
}

void Fetcher::read(SequenceId id, Range tokens, SharedPages pages) {
  const auto entry = find_sequence(id);
  ESTAFET_CHECK(entry != fetches_.end() && entry->second.stage == Stage::kReady);
  Fetch& fetch = entry->second;
  fetch.stage = Stage::kReading;
  fetch.statistics = {};
  const Peer& peer = peers_.at(fetch.link);
  fetch.foreign_arithmetic = peer.hello->arithmetic != options_.arithmetic;
  const bool one_to_one = options_.workers.empty() && peer.hello->workers.empty();
  outbox_.orders.emplace_back(FetchOrder{.fetch = entry->first,
                                         .grant = fetch.grant,
                                         .key = grant_key(peer.hello->incarnation, fetch.request.ticket.lease),
                                         .tokens = tokens,
                                         .tables = pages->tables(),
                                         .routes = peer.routes,
                                         .shared_link = one_to_one ? fetch.link : 0});
  written_.add(entry->first, std::move(pages));
}

void Fetcher::cancel(SequenceId id, Time now) {
  const auto entry = find_sequence(id);
  if (entry != fetches_.end()) release(take(entry, now).request, now);
}

void Fetcher::release(const FetchRequest& request, Time now) {
  const LinkId link = link_to(request.ticket.holder, now);
  Peer& peer = peers_.at(link);
  wire::Release message{.lease = request.ticket.lease, .may_precede_offer = request.may_precede_offer};
  if (peer.hello) {
    outbox_.send(link, std::move(message));
  } else {
    peer.unsent.push_back(std::move(message));
  }
}

void Fetcher::give_up_waiting(Time now) {
  for (auto next = fetches_.begin(); next != fetches_.end();) {
    const auto entry = next++;
    if (entry->second.stage == Stage::kReady) abandon(entry, "this instance's own leases leave no page for it", now);
  }
}

void Fetcher::on_link_down(LinkId link, const std::string& reason, Time now) {
  if (!peers_.contains(link)) return;
  const bool was_up = peers_.at(link).hello.has_value();
  std::vector<Fetch> interrupted;
  for (const auto entry : fetches_on(link)) interrupted.push_back(take(entry, now));
  forget_peer(link);
  for (Fetch& fetch : interrupted) {
    if (was_up && fetch.reconnections++ < kMaxReconnections) {
      restart(std::move(fetch), now);
    } else {
      report_failure(fetch, reason);
    }
  }
}

void Fetcher::on_message(LinkId link, wire::Hello message, Time now) {
  const auto found = peers_.find(link);
  if (found == peers_.end() || found->second.hello) return;
  Peer& peer = found->second;
  peer.hello = std::move(message);
  peer.last_heard = now;
  for (wire::Release& unsent : std::exchange(peer.unsent, {})) outbox_.send(link, std::move(unsent));
  if (const auto mismatch = meet(peer)) {
    drop_peer(link, *mismatch, now);
    return;
  }
  for (const auto entry : fetches_on(link)) open(entry, now);
}

void Fetcher::on_message(LinkId link, const wire::Ready& message, Time now) {
  const auto entry = find_addressee(link, message.fetch, now);
  if (entry == fetches_.end()) return;
  Fetch& fetch = entry->second;
  const int matching = message.matching_tokens;
  if (fetch.stage != Stage::kOpened || peers_.at(link).hello->refers || matching < 0 ||
      matching > fetch.tokens.tokens) {
    abandon(entry, "the holder broke the protocol", now);
  } else if (fetch.request.handover == Handover::kPrompt && matching < fetch.tokens.tokens) {
    abandon(entry, "token mismatch: the holder computed another prompt, or used another cache_salt or adapter", now);
  } else {
    fetch.stage = Stage::kReady;
    fetch.grant = message.grant;
    outbox_.events.emplace_back(FetchReady{.sequence = fetch.sequence, .tokens = matching});
  }
}

void Fetcher::on_message(LinkId link, const wire::Refuse& message, Time now) {
  const auto entry = find_addressee(link, message.fetch, now);
  if (entry == fetches_.end()) return;
  if (message.try_again) {
    restart(take(entry, now), now);
  } else {
    report_failure(take(entry, now), message.reason);
  }
}

void Fetcher::on_message(LinkId link, wire::Referral message, Time now) {
  const auto entry = find_addressee(link, message.fetch, now);
  if (entry == fetches_.end()) return;
  if (entry->second.stage != Stage::kOpened || std::exchange(entry->second.referred, true)) {
    abandon(entry, "the holder broke the protocol", now);
    return;
  }
  Fetch fetch = take(entry, now);
  message.rank.lease = std::move(fetch.request.ticket.lease);
  fetch.request.ticket = std::move(message.rank);
  restart(std::move(fetch), now);
}

void Fetcher::on_message(LinkId link, const wire::Heartbeat& /*message*/, Time now) {
  if (const auto peer = peers_.find(link); peer != peers_.end()) peer->second.last_heard = now;
}

void Fetcher::on_ended(const FetchEnded& report, Time now) {
  const bool by_all = written_.let_go(report.fetch);
  const auto entry = fetches_.find(report.fetch);
  if (entry == fetches_.end()) return;
  if (report.mixed_arithmetic && options_.strict_arithmetic) {
    abandon(entry, "strict_arithmetic is set, and the holder has used KV of other arithmetic", now);
  } else if (report.failure.empty()) {
    entry->second.foreign_arithmetic |= report.mixed_arithmetic;
    entry->second.statistics.add(report.statistics);
    if (by_all) finish(entry, now);
  } else if (report.lost_link && entry->second.reconnections++ < kMaxReconnections) {
    restart(take(entry, now), now);
  } else {
    abandon(entry, report.failure, now);
  }
}

void Fetcher::finish(Fetches::iterator entry, Time now) {
  entry->second.stage = Stage::kDone;
  const Fetch done = take(entry, now);
  outbox_.events.emplace_back(done.statistics);
  outbox_.events.emplace_back(FetchDone{done.sequence, done.foreign_arithmetic});
  release(done.request, now);
}

void Fetcher::keep_alive(Time now) {
  for (auto next = peers_.begin(); next != peers_.end();) {
    auto& [link, peer] = *next++;
    const Duration patience = std::min(options_.lease_duration, peer.hello ? kMaxSilence : kMaxConnectingTime);
    if (peer.hello && peer.fetches == 0) {
      if (now - peer.last_used > options_.idle_link_duration) drop_peer(link, {}, now);
    } else if (now - peer.last_heard > patience) {
      drop_peer(link, fmt::format("no answer for {:.1f} s", to_seconds(patience)), now);
    } else if (peer.hello && now - peer.last_heartbeat >= heartbeat_interval(*peer.hello, patience)) {
      peer.last_heartbeat = now;
      outbox_.send(link, wire::Heartbeat{});
    }
  }
}

bool Fetcher::idle() const {
  return fetches_.empty() && written_.empty() &&
         std::ranges::all_of(peers_, [](const auto& entry) { return entry.second.unsent.empty(); });
}

// Why none of the peer's KV can be used here, if so.
std::optional<std::string> Fetcher::meet(Peer& peer) const {
  if (auto mismatch = find_mismatch(*peer.hello, options_, layout_)) return mismatch;
  if (peer.hello->refers) return std::nullopt;
  try {
    peer.routes = plan_routes(layout_, options_.workers, *peer.hello, peer.endpoint);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

LinkId Fetcher::link_to(const Endpoint& endpoint, Time now) {
  for (const auto& [link, peer] : peers_) {
    if (peer.endpoint == endpoint) return link;
  }
  const LinkId link = next_link_++;
  peers_[link] = {.endpoint = endpoint, .last_heard = now, .last_used = now, .last_heartbeat = now};
  outbox_.commands.push_back({link, endpoint});
  return link;
}

void Fetcher::attempt(Fetch fetch, Time now) {
  fetch.link = link_to(fetch.request.ticket.holder, now);
  Peer& peer = peers_.at(fetch.link);
  // An unused link carries no heartbeats, so its silence counts from here.
  if (peer.fetches++ == 0 && peer.hello) peer.last_heard = peer.last_heartbeat = now;
  const auto entry = fetches_.emplace(next_fetch_++, std::move(fetch)).first;
  if (peer.hello) open(entry, now);
}

void Fetcher::open(Fetches::iterator entry, Time now) {
  Fetch& fetch = entry->second;
  if (const auto mismatch = find_mismatch(*peers_.at(fetch.link).hello, fetch.request.ticket)) {
    abandon(entry, *mismatch, now);
    return;
  }
  const Duration wait = fetch.request.may_precede_offer ? options_.registration_timeout : Duration{};
  fetch.stage = Stage::kOpened;
  outbox_.send(fetch.link, wire::Open{.fetch = entry->first,
                                      .lease = fetch.request.ticket.lease,
                                      .wait_milliseconds = std::chrono::ceil<std::chrono::milliseconds>(wait).count(),
                                      .tokens = fetch.tokens.tokens,
                                      .hashes = fetch.tokens.hashes});
}

Fetcher::Fetches::iterator Fetcher::find_sequence(SequenceId id) {
  return std::ranges::find_if(fetches_, [&](const auto& entry) { return entry.second.sequence == id; });
}

// Any message shows that the peer lives, also one for a fetch that has ended.
Fetcher::Fetches::iterator Fetcher::find_addressee(LinkId link, wire::FetchId fetch, Time now) {
  on_message(link, wire::Heartbeat{}, now);
  const auto entry = fetches_.find(fetch);
  return entry != fetches_.end() && entry->second.link == link ? entry : fetches_.end();
}

std::vector<Fetcher::Fetches::iterator> Fetcher::fetches_on(LinkId link) {
  std::vector<Fetches::iterator> entries;
  for (auto entry = fetches_.begin(); entry != fetches_.end(); ++entry) {
    if (entry->second.link == link) entries.push_back(entry);
  }
  return entries;
}

Fetcher::Fetch Fetcher::take(Fetches::iterator entry, Time now) {
  Peer& peer = peers_.at(entry->second.link);
  if (entry->second.stage == Stage::kReading) outbox_.orders.emplace_back(CancelOrder{entry->first});
  --peer.fetches;
  peer.last_used = now;
  return std::move(fetches_.extract(entry).mapped());
}

void Fetcher::restart(Fetch fetch, Time now) {
  if (fetch.stage >= Stage::kReady) outbox_.events.emplace_back(FetchRestarted{fetch.sequence});
  fetch.stage = Stage::kConnecting;
  attempt(std::move(fetch), now);
}

void Fetcher::abandon(Fetches::iterator entry, const std::string& reason, Time now) {
  const Fetch fetch = take(entry, now);
  release(fetch.request, now);
  report_failure(fetch, reason);
}

void Fetcher::report_failure(const Fetch& fetch, const std::string& reason) {
  outbox_.events.emplace_back(FetchFailed{
      fetch.sequence, fmt::format("KV transfer from {} failed: {}", fetch.request.ticket.holder.to_string(), reason)});
}

void Fetcher::drop_peer(LinkId link, const std::string& reason, Time now) {
  for (const auto entry : fetches_on(link)) abandon(entry, reason, now);
  outbox_.commands.push_back({link, CloseLink{}});
  forget_peer(link);
}

void Fetcher::forget_peer(LinkId link) {
  outbox_.events.insert(outbox_.events.end(), peers_.at(link).unsent.size(), ReleaseLost{});
  peers_.erase(link);
}

}  // namespace estafet
