#include "replicas/lease_directory.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "transfer/pairing.h"

namespace estafet {
namespace {

constexpr size_t kRememberedLeases = 65536;

// Two names with one key would cost a transfer, and no more: the rank goes by the name itself.
uint64_t key_of_lease(const std::string& lease) { return checksum(lease.data(), lease.size()); }

}  // namespace

LeaseDirectory::LeaseDirectory(std::span<const std::unique_ptr<Engine>> ranks, TransferOptions options,
                               std::unique_ptr<Transport> transport)
    : ranks_(ranks),
      options_(std::move(options)),
      transport_(std::move(transport)),
      address_{.holder = transport_->endpoint(), .engine_id = options_.engine_id, .incarnation = options_.incarnation},
      entries_(kRememberedLeases),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void LeaseDirectory::on_submitted(const std::string& lease, int rank) {
  const std::scoped_lock lock(mutex_);
  const std::optional<Entry> earlier = entries_.take(key_of_lease(lease));
  if (earlier && !earlier->rank) release_at(rank, {.lease = lease, .may_precede_offer = true});
  entries_.put(key_of_lease(lease), {.rank = rank});
  if (!readers_.empty()) transport_->wake();
}

void LeaseDirectory::on_declined(const std::string& lease) {
  const std::scoped_lock lock(mutex_);
  if (!entries_.contains(key_of_lease(lease))) entries_.put(key_of_lease(lease), {.rank = 0});
  if (!readers_.empty()) transport_->wake();
}

void LeaseDirectory::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-leases");
  const std::stop_callback wake(stop, [this] { transport_->wake(); });
  while (!stop.stop_requested()) transport_->poll(*this, answer_readers());
}

Duration LeaseDirectory::answer_readers() {
  const std::scoped_lock lock(mutex_);
  const Time now = Clock::now();
  readers_.remove_if([&](const Reader& reader) { return answer(reader, now); });
  Duration sleep = std::chrono::hours(1);
  for (const Reader& reader : readers_) sleep = std::min(sleep, reader.deadline - now);
  return sleep;
}

bool LeaseDirectory::answer(const Reader& reader, Time now) {
  const bool may_wait = now < reader.deadline;
  Entry* entry = entries_.find(key_of_lease(reader.lease));
  // A name that has had its reader may be about to be used again, on another rank.
  const bool placed = entry != nullptr && entry->rank && !(entry->referred && may_wait);
  if (const auto address = placed ? ranks_[*entry->rank]->address() : std::nullopt) {
    entry->referred = true;
    transport_->send(reader.link, wire::encode(wire::Referral{reader.fetch, *address}));
    return true;
  }
  if (may_wait) return false;
  if (entry == nullptr) entries_.put(key_of_lease(reader.lease), {});
  refuse(reader, "no rank has had a request with that lease");
  return true;
}

void LeaseDirectory::refuse(const Reader& reader, const std::string& reason) {
  transport_->send(reader.link, wire::encode(wire::Refuse{.fetch = reader.fetch, .reason = reason}));
}

void LeaseDirectory::release(const wire::Release& message) {
  // A reader has no deadline of its own, and another request may be waiting under the same name.
  readers_.remove_if([&](const Reader& reader) {
    if (reader.lease != message.lease) return false;
    refuse(reader, "the lease was released");
    return true;
  });
  const Entry* entry = entries_.find(key_of_lease(message.lease));
  if (entry != nullptr && entry->rank) {
    release_at(*entry->rank, message);
  } else if (message.may_precede_offer) {
    entries_.put(key_of_lease(message.lease), {});
  }
}

// Any engine can carry a release, the holder included.
void LeaseDirectory::release_at(int rank, const wire::Release& message) {
  std::optional<Ticket> ticket = ranks_[rank]->address();
  if (!ticket) return;
  ticket->lease = message.lease;
  ranks_[rank]->decline(FetchRequest{.ticket = *std::move(ticket), .may_precede_offer = message.may_precede_offer});
}

void LeaseDirectory::on_link_up(LinkId link) {
  wire::Hello hello = make_hello(options_, {});
  hello.refers = true;
  transport_->send(link, wire::encode(std::move(hello)));
}

void LeaseDirectory::on_message(LinkId link, std::string_view header, std::span<const std::byte> /*payload*/) {
  try {
    wire::Message message = wire::decode(header);
    const std::scoped_lock lock(mutex_);
    if (const auto* open = std::get_if<wire::Open>(&message)) {
      readers_.push_back({link, open->fetch, open->lease, Clock::now() + open->wait()});
    } else if (const auto* ending = std::get_if<wire::Release>(&message)) {
      release(*ending);
    } else if (std::holds_alternative<wire::Heartbeat>(message)) {
      transport_->send(link, header);
    } else {
      fail(ErrorKind::kInvalid, "the peer sent a message that is not for a head");
    }
  } catch (const Error& error) {
    log_debug("KV side channel: {}", error.what());
    transport_->close(link);
    on_link_down(link, error.what());
  }
}

void LeaseDirectory::on_link_down(LinkId link, const std::string& /*reason*/) {
  const std::scoped_lock lock(mutex_);
  readers_.remove_if([&](const Reader& reader) { return reader.link == link; });
}

}  // namespace estafet
