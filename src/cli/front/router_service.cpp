#include "cli/front/router_service.h"

#include <chrono>
#include <utility>

#include "base/endpoint.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/front/front_flags.h"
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
    net::warn_of_open_port("registrations", address->to_string(), "be sent prompts and keys");
  } catch (const Error& error) {
    fail(error.kind(), "--discovery-address: {}", error.what());
  }
}

}  // namespace

FlagTable router_flags() {
  using enum FlagKind;
  constexpr double kLongest = 1e6;
  const FlagTable own = {
      {"host", kText, "127.0.0.1", "The address that the router listens on; 0.0.0.0 is every interface"},
      {"port", kInteger, "8000", "The port that the router listens on; 0 picks a free one", 0, kHighestPort},
      {"ttft-target-ms", kNumber, "2000", "Where roles follow the load: the aim for the time to the first token", 0.01,
       1e9},
      {"tpot-target-ms", kNumber, "100", "Likewise, the aim for a reply's mean time between tokens", 0.01, 1e9},
      {.name = "kv-transfer-mode",
       .default_value = "pull",
       .help = "pull calls prefill and then decode; push calls both at once",
       .choices = {"pull", "push"}},
      {"split-threshold", kSize, "32",
       "Split a prompt if decode lacks at least this many tokens of it; 0 always splits"},
      {"health-interval", kNumber, "1", "Seconds between health checks", 0.01, kLongest},
      {"health-timeout", kNumber, "10", "Seconds of silence after which an instance counts as dead", 0.1, kLongest},
      {"failover-timeout", kNumber, "30", "Seconds that an interrupted request waits for an instance", 0, kLongest},
      {"handover-delay", kNumber, "2", "Seconds after which a stream on a draining instance moves to another", 0,
       kLongest},
      {"max-retries", kInteger, "8", "How often a request is tried again without gaining a token", 0, 1000},
      {"discovery-address", kText, "", "HOST:PORT on which instances of MoRIIOConnector register; keep it private"},
      {"discovery-timeout", kNumber, "10", "Seconds of silence after which a registered instance is dropped", 0.1,
       kLongest},
      {"allow-remote-admin", kSwitch, "", "Let any client, not only this machine, list, add and remove instances"},
      {"shutdown-timeout", kNumber, "", "The most seconds that a drain may take (default: no limit)", 0, kLongest},
      {"seed", kInteger, "", "Fixes the seeds of streams that bring none", 0, kLargestExactInteger},
  };
  return combine(own, front_flags());
}

router::Options read_router_options(const Flags& flags) {
  router::Options options{.push = flags.text("kv-transfer-mode") == "push",
                          .split_threshold = flags.integer("split-threshold"),
                          .targets = {flags.number("ttft-target-ms") / 1000, flags.number("tpot-target-ms") / 1000},
                          .handover_delay = from_seconds(flags.number("handover-delay")),
                          .health_interval = from_seconds(flags.number("health-interval")),
                          .health_timeout = from_seconds(flags.number("health-timeout")),
                          .failover_timeout = from_seconds(flags.number("failover-timeout")),
                          .discovery_timeout = from_seconds(flags.number("discovery-timeout")),
                          .max_retries = flags.integer("max-retries"),
                          .remote_admin = flags.on("allow-remote-admin")};
  if (flags.given("seed")) options.seed = flags.size("seed");
  return options;
}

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
  } else {
    flags.log_ignored({"discovery-timeout"}, "it needs --discovery-address");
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
