#include "net/link/dialer.h"

#include <atomic>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "net/wakeup.h"

namespace estafet::net {
namespace {

constexpr int kMaxLookups = 64;
std::atomic<int> running_lookups = 0;

}  // namespace

// Resolves a name on a thread of its own. The system's resolver cannot be cancelled, so nothing waits for that thread.
struct Dialer::Lookup {
  Wakeup wakeup;
  std::atomic<bool> ended = false;
  std::vector<IpAddress> addresses;
  std::string failure;

  void run(const std::string& host) {
    try {
      addresses = resolve_host(host);
    } catch (const Error& error) {
      failure = error.what();
    }
    --running_lookups;
    ended = true;
    wakeup.raise();
  }
};

Dialer::Dialer(const Endpoint& peer, const IpAddress& source, const AllowList& allowed)
    : port_(peer.port), source_(source), allowed_(allowed) {
  if (const std::optional<IpAddress> address = IpAddress::parse(peer.host)) {
    keep_allowed({*address});
  } else {
    start_lookup(peer.host);
  }
}

void Dialer::start_lookup(const std::string& host) {
  if (running_lookups >= kMaxLookups) fail(ErrorKind::kOverloaded, "{} name lookups are under way", kMaxLookups);
  lookup_ = std::make_shared<Lookup>();
  ++running_lookups;
  try {
    const BlockedSignals blocked;
    std::thread(&Lookup::run, lookup_, host).detach();
  } catch (const std::system_error& error) {
    --running_lookups;
    fail(ErrorKind::kOverloaded, "cannot start a name lookup: {}", error.what());
  }
}

int Dialer::descriptor() const { return lookup_ ? lookup_->wakeup.descriptor() : -1; }

std::optional<SideSocket> Dialer::next() {
  if (lookup_) {
    if (!lookup_->ended) return std::nullopt;
    if (lookup_->addresses.empty()) throw Error(ErrorKind::kUnavailable, lookup_->failure);
    keep_allowed(std::exchange(lookup_, nullptr)->addresses);
  }
  while (true) {
    const IpAddress address = addresses_.at(0);
    addresses_.erase(addresses_.begin());
    try {
      return SideSocket::dial(source_, address, port_);
    } catch (const Error&) {
      if (!has_more()) throw;
    }
  }
}

void Dialer::keep_allowed(const std::vector<IpAddress>& addresses) {
  for (const IpAddress& address : addresses) {
    if (allowed_.allows(address)) addresses_.push_back(address);
  }
  if (has_more()) return;
  fail(ErrorKind::kInvalid, "{} is not on the allow-list of KV peers ({})", addresses.front().to_string(),
       allowed_.to_string());
}

}  // namespace estafet::net
