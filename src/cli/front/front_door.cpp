#include "cli/front/front_door.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/flags/environment.h"
#include "cli/front/front_flags.h"
#include "cli/front/openapi.h"
#include "http/message.h"
#include "http/routes.h"
#include "http/url.h"
#include "net/ip_address.h"
#include "net/open_port.h"
#include "telemetry/page.h"

namespace estafet {
namespace {

http::ServerOptions read_server_options(const Flags& flags,
                                        const std::shared_ptr<telemetry::RequestObserver>& observer) {
  http::ServerOptions options{
      .host = flags.text("host"), .port = flags.integer("port"), .socket_path = flags.text("uds")};
  for (const char* name : {"host", "port"}) {
    if (options.socket_path.empty() || !flags.given(name)) continue;
    log_warning("--{} has no effect on HTTP: --uds is set", name);
  }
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

http::Response still_loading_response() {
  http::Response response = http::error_response(503, "the model is still loading");
  response.headers.emplace_back("Retry-After", "1");
  return response;
}

// Runs a loop for as long as it lives.
class LoopThread {
 public:
  explicit LoopThread(http::EventLoop& loop) : loop_(loop) {
    const BlockedSignals blocked;
    thread_ = std::jthread([&loop] { loop.run(); });
  }
  ~LoopThread() { loop_.stop(); }

 private:
  http::EventLoop& loop_;
  std::jthread thread_;
};

}  // namespace

FrontDoor::FrontDoor(http::EventLoop& loop, const Flags& flags, const std::string& onward_key, telemetry::Front front)
    : loop_(loop),
      root_path_(read_root_path(flags)),
      describes_routes_(!flags.on("disable-fastapi-docs")),
      status_interval_(read_status_interval(flags)),
      front_(front),
      observer_(std::make_shared<telemetry::RequestObserver>(read_observer_options(flags, front))),
      options_(read_server_options(flags, observer_)),
      server_(loop, options_) {
  // No web page reaches a Unix socket, so any host name will do there.
  const bool on_tcp = options_.socket_path.empty();
  const bool on_loopback =
      on_tcp && std::ranges::all_of(net::resolve_host(server_.endpoint().host), &net::IpAddress::is_loopback);
  guard_ = read_guard_options(flags, on_loopback);
  guard_.onward_key = onward_key;
  const bool checks_certificates = flags.integer("ssl-cert-reqs") == 2;
  if (on_tcp && !on_loopback && guard_.api_keys.empty() && !checks_certificates) {
    net::warn_of_open_port("HTTP", server_.endpoint().to_string(), "use the model", "set --api-key");
  }
}

void FrontDoor::answer_while(const http::Task& load) {
  const http::Handler refuse = http::guard(
      [](const http::Request& /*request*/, const http::ReplyPtr& reply) { reply->send(still_loading_response()); },
      guard_);
  server_.start(http::also_below(root_path_, [this, refuse](http::Request request, http::ReplyPtr reply) {
    const bool is_probe = request.path.starts_with("/health") || request.path.starts_with("/ping");
    if (is_probe) return refuse(std::move(request), std::move(reply));
    hold(std::move(request), std::move(reply));
  }));
  const LoopThread thread(loop_);
  load();
}

// Launch scripts take any answer from a route of the API to mean that the server is ready.
void FrontDoor::hold(http::Request request, http::ReplyPtr reply) {
  constexpr size_t kMostHeldRequests = 1024;
  constexpr size_t kMostHeldBodyBytes = size_t{64} << 20U;
  std::erase_if(held_, [](const auto& held) { return !held.second->is_open(); });
  size_t bytes = request.body.size();
  for (const auto& held : held_) bytes += held.first.body.size();
  if (held_.size() >= kMostHeldRequests || bytes > kMostHeldBodyBytes) return reply->send(still_loading_response());
  held_.emplace_back(std::move(request), std::move(reply));
}

void FrontDoor::take_requests(const http::Handler& handler) {
  server_.start(http::also_below(root_path_, handler));
  for (auto& [request, reply] : std::exchange(held_, {})) {
    try {
      if (reply->is_open()) handler(std::move(request), reply);
    } catch (const std::exception& error) {
      reply->is_streaming() ? reply->abort() : reply->send(http::error_response(error));
    }
  }
}

void FrontDoor::open(const http::Handler& routes, std::span<const StatusColumn> status) {
  const http::Handler all = telemetry::with_page(http::with_model_lookup(routes), front_);
  take_requests(observer_->observe(http::guard(describes_routes_ ? with_openapi_route(all, root_path_) : all, guard_)));
  const std::string name = options_.socket_path.empty() ? server_.endpoint().to_string() : url();
  if (status_interval_) status_log_.emplace(loop_, routes, status, name, *status_interval_);
}

std::string FrontDoor::url() const {
  if (!options_.socket_path.empty()) return "unix:" + options_.socket_path;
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
