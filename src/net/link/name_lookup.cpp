#include "net/link/name_lookup.h"

#include <atomic>
#include <system_error>
#include <thread>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "net/wakeup.h"

namespace estafet::net {
namespace {

constexpr int kMaxLookups = 64;
std::atomic<int> running_lookups = 0;

}  // namespace

struct NameLookup::State {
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

NameLookup::NameLookup(const std::string& host) : state_(std::make_shared<State>()) {
  if (running_lookups >= kMaxLookups) fail(ErrorKind::kOverloaded, "{} name lookups are under way", kMaxLookups);
  ++running_lookups;
  try {
    const BlockedSignals blocked;
    std::thread(&State::run, state_, host).detach();
  } catch (const std::system_error& error) {
    --running_lookups;
    fail(ErrorKind::kOverloaded, "cannot start a name lookup: {}", error.what());
  }
}

int NameLookup::descriptor() const { return state_->wakeup.descriptor(); }

std::optional<std::vector<IpAddress>> NameLookup::result() const {
  if (!state_->ended) return std::nullopt;
  if (state_->addresses.empty()) throw Error(ErrorKind::kUnavailable, state_->failure);
  return state_->addresses;
}

}  // namespace estafet::net
