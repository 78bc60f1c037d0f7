#include "messaging/announcer.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"

namespace estafet::messaging {
namespace {

constexpr Duration kPingInterval = std::chrono::seconds(3);
constexpr Duration kPingRetryInterval = std::chrono::milliseconds(100);
constexpr size_t kMaxAnswerBytes = 4096;

}  // namespace

Announcer::Announcer(const Endpoint& proxy, const std::vector<Registration>& registrations)
    : proxy_(proxy), messages_(registrations.size()), socket_(SocketKind::kDealer, kMaxAnswerBytes) {
  std::ranges::transform(registrations, messages_.begin(), encode_registration);
  socket_.connect(proxy);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Announcer::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-ping");
  const std::stop_callback interrupt(stop, [this] { socket_.interrupt(); });
  Time last_sent = Clock::now();
  bool registered = false;
  bool warned = false;
  while (!stop.stop_requested()) {
    const bool sent = std::ranges::all_of(messages_, [&](const std::string& bytes) { return socket_.send({bytes}); });
    if (sent) {
      if (!std::exchange(registered, true)) log_info("Registered with the proxy at {}", proxy_.to_string());
      last_sent = Clock::now();
      warned = false;
    } else if (Clock::now() - last_sent > 2 * kPingInterval && !std::exchange(warned, true)) {
      log_warning("No proxy listens at {}; still trying to register", proxy_.to_string());
      registered = false;
    }
    // Whatever the proxy says is of no use.
    const Time next = Clock::now() + (sent ? kPingInterval : kPingRetryInterval);
    for (Time now = Clock::now(); now < next && !stop.stop_requested(); now = Clock::now()) socket_.receive(next - now);
  }
}

}  // namespace estafet::messaging
