#include "cli/front/router_service.h"

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "net/ip_address.h"
#include "net/open_port.h"

namespace estafet {
namespace {

void start_discovery(router::Router& router, const std::string& text) {
  try {
    std::optional<Endpoint> address = parse_endpoint(text);
    if (!address) fail(ErrorKind::kInvalid, "'{}' is not HOST:PORT, such as 127.0.0.1:36367", text);
    address->host = net::resolve_host(address->host).front().to_string();
    address->port = router.start_discovery(*address);
    log_info("Taking registrations on {}", address->to_string());
    net::name_open_port("registrations", address->to_string(), "be sent prompts and keys");
  } catch (const Error& error) {
    fail(error.kind(), "--discovery-address: {}", error.what());
  }
}

}  // namespace

RouterService::RouterService(http::EventLoop& loop, const Flags& flags, const router::Options& options,
                             const std::string& instance_key)
    : loop_(loop),
      door_(loop, flags, instance_key, telemetry::Front::kRouter),
      router_(loop, options),
      drain_limit_(read_drain_limit(flags)),
      idle_check_(loop),
      deadline_(loop) {
  if (flags.given("discovery-address")) {
    start_discovery(router_, flags.text("discovery-address"));
  } else if (flags.given("discovery-timeout")) {
    log_warning("--discovery-timeout has no effect: it needs --discovery-address");
  }
}

void RouterService::announce() const { log_info("Router ready on {}", door_.url()); }

void RouterService::run(const http::Task& on_signal) {
  on_stop_signal(loop_, [this, on_signal] {
    on_signal();
    drain();
  });
  door_.open(
      [this](http::Request request, http::ReplyPtr reply) { router_.handle(std::move(request), std::move(reply)); },
      router_status());
  loop_.run();
}

void RouterService::drain() {
  log_info("The router is draining: running requests come first; a second signal exits at once");
  door_.server().shut_down([this] { stop_when_idle(); });
  if (!drain_limit_) return;
  deadline_.start(*drain_limit_, [this] {
    log_warning("Out of time: the router is stopping with requests unfinished");
    loop_.stop();
  });
}

void RouterService::stop_when_idle() {
  if (router_.is_idle()) return loop_.stop();
  idle_check_.start(std::chrono::milliseconds(10), [this] { stop_when_idle(); });
}

}  // namespace estafet
