#include "cli/front/front_door.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/flags/environment.h"
#include "cli/front/front_flags.h"
#include "cli/front/openapi.h"
#include "cli/front/telemetry_flags.h"
#include "http/url.h"
#include "net/ip_address.h"
#include "net/open_port.h"
#include "telemetry/page.h"

namespace estafet {
namespace {

http::ServerOptions read_server_options(const Flags& flags,
                                        const std::shared_ptr<telemetry::RequestObserver>& observer) {
  http::ServerOptions options{.host = flags.text("host"), .port = flags.integer("port")};
  options.on_refusal = std::bind_front(&telemetry::RequestObserver::on_refusal, observer);
  std::optional<http::TlsOptions> tls = read_tls_options(flags);
  try {
    if (tls) options.tls = std::make_shared<http::TlsServer>(std::move(*tls));
  } catch (const Error& error) {
    fail(error.kind(), "{}; check --ssl-certfile, --ssl-keyfile and the other --ssl flags", error.what());
  }
  return options;
}

std::optional<Duration> read_status_interval(const Flags& flags) {
  if (flags.on("disable-log-stats")) return std::nullopt;
  return from_seconds(std::clamp(environment_positive("VLLM_LOG_STATS_INTERVAL").value_or(10), 0.01, 1e6));
}

}  // namespace

FrontDoor::FrontDoor(http::EventLoop& loop, const Flags& flags, const std::string& onward_key, telemetry::Front front)
    : loop_(loop),
      describes_routes_(!flags.on("disable-fastapi-docs")),
      status_interval_(read_status_interval(flags)),
      front_(front),
      observer_(std::make_shared<telemetry::RequestObserver>(read_observer_options(flags, front))),
      options_(read_server_options(flags, observer_)),
      server_(loop, options_) {
  const bool on_loopback =
      std::ranges::all_of(net::resolve_host(server_.endpoint().host), &net::IpAddress::is_loopback);
  guard_ = read_guard_options(flags, on_loopback);
  guard_.onward_key = onward_key;
  const bool checks_certificates = flags.integer("ssl-cert-reqs") == 2;
  if (!on_loopback && guard_.api_keys.empty() && !checks_certificates) {
    net::name_open_port("HTTP", server_.endpoint().to_string(), "use the model", "set --api-key");
  }
}

void FrontDoor::open(const http::Handler& routes, std::span<const StatusColumn> status) {
  const http::Handler all = telemetry::with_page(routes, front_);
  server_.start(observer_->observe(http::guard(describes_routes_ ? with_openapi_route(all) : all, guard_)));
  if (status_interval_) status_log_.emplace(loop_, routes, status, server_.endpoint().to_string(), *status_interval_);
}

std::string FrontDoor::url() const {
  return http::Url{.endpoint = server_.endpoint(), .tls = options_.tls != nullptr}.to_string();
}

void on_stop_signal(http::EventLoop& loop, http::Task drain) {
  loop.on_signals({SIGTERM, SIGINT}, [drain = std::move(drain), seen = std::make_shared<bool>()](int signal) {
    constexpr int kKilledBySignal = 128;
    if (std::exchange(*seen, true)) {
      log_warning("Second signal: exiting at once");
      std::_Exit(kKilledBySignal + signal);
    }
    drain();
  });
}

std::optional<Duration> read_drain_limit(const Flags& flags) {
  if (!flags.given("shutdown-timeout")) return std::nullopt;
  return from_seconds(flags.number("shutdown-timeout"));
}

}  // namespace estafet
