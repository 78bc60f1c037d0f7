#include "router/fleet/discovery.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "messaging/registration.h"
#include "router/context.h"

namespace estafet::router {
namespace {

constexpr size_t kMaxDiscoveryFrameBytes = size_t{64} << 10U;

}  // namespace

Discovery::Discovery(Context& context, const Endpoint& address)
    : context_(context),
      socket_(messaging::SocketKind::kRouter, kMaxDiscoveryFrameBytes),
      port_(socket_.bind(address)),
      listener_([this](const std::stop_token& stop) { listen(stop); }) {}

void Discovery::listen(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "estafet-zmq");
  const std::stop_callback interrupt(stop, [this] { socket_.interrupt(); });
  while (!stop.stop_requested()) {
    std::optional<messaging::Frames> frames = socket_.receive(std::chrono::hours(1));
    if (!frames) continue;
    context_.loop.post([weak = std::weak_ptr(self_), bytes = std::move(frames->back())] {
      if (const auto self = weak.lock()) (*self)->on_message(bytes);
    });
  }
}

void Discovery::on_message(const std::string& bytes) {
  try {
    const std::optional<messaging::Registrant> registrant = messaging::decode_registration(bytes);
    if (!registrant) return;
    on_registration(http::parse_url(registrant->http_address), registrant->prefill ? Role::kPrefill : Role::kDecode,
                    registrant->writes);
  } catch (const std::exception& error) {
    // A sender repeats itself every few seconds.
    if (std::exchange(last_complaint_, error.what()) != error.what()) {
      log_warning("Dropped a registration: {}", error.what());
    }
  }
}

void Discovery::on_registration(const http::Url& url, Role role, bool writes) {
  InstancePtr instance = context_.fleet.find(url, role);
  if (!instance) {
    instance = context_.add_instance(url, role);
    members_.emplace_back(context_.loop, instance);
    log_info("The {} instance {} has registered", name_of(role), url.to_string());
  }
  instance->registered_as_writer = writes;
  // One that the user added stays until the user removes it.
  const auto member = std::ranges::find(members_, instance, &Member::instance);
  if (member == members_.end()) return;
  member->silence.start(context_.options.discovery_timeout, [this, member] { drop(member); });
}

void Discovery::drop(std::list<Member>::iterator member) {
  Instance& instance = *member->instance;
  if (!instance.leaving) {
    log_warning("The {} instance {} is dropped: it has not registered for {} s", name_of(instance.role()),
                instance.url().to_string(), to_seconds(context_.options.discovery_timeout));
    context_.fleet.remove(instance);
  }
  members_.erase(member);
}

}  // namespace estafet::router
