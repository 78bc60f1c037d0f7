#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/endpoint.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/front/front_door.h"
#include "cli/front/front_flags.h"
#include "cli/settings/serve_flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/serving_stack.h"
#include "cli/stack/sharded_stack.h"
#include "engine/engine.h"
#include "http/event_loop.h"
#include "http/model_card.h"
#include "http/server.h"
#include "messaging/registration.h"
#include "net/ip_address.h"
#include "net/open_port.h"

namespace estafet {
namespace {

// Data-parallel ranks count as one engine that divides each step's work among them.
Capacity capacity_of(const ServingStack& stack, const ServeSettings& settings) {
  const std::vector<EngineStatus> ranks = stack.engine->rank_statuses();
  const double count = count_of(ranks);
  const auto of_all = [&](int each) {
    return static_cast<int>(std::min<double>(each * count, std::numeric_limits<int>::max()));
  };
  Capacity capacity{.on_gpu = settings.gpu.has_value(),
                    .transfers = settings.transfer.has_value(),
                    .step_tokens = of_all(settings.engine.max_batched_tokens),
                    .max_streams = of_all(settings.engine.max_sequences),
                    .cache_tokens = 0};
  for (const EngineStatus& rank : ranks) {
    capacity.cache_tokens += int64_t{rank.total_pages} * stack.block_size;
    if (const auto& own = rank.costs; own && !capacity.costs) {
      capacity.costs = {own->step, own->stream / count, own->context_token / count, own->prompt_token / count,
                        own->attended_token / count};
    }
  }
  return capacity;
}

// Keeps an instance that is ready to serve registered with its proxy, for as long as the result lives. `http` and
// `side_channel` are the addresses that it bound.
std::unique_ptr<messaging::Announcer> register_with_proxy(const ProxyConfig& proxy, const ApiOptions& api,
                                                          Endpoint http, const Endpoint& side_channel) {
  const auto bound = net::IpAddress::parse(http.host);
  const auto proxy_address = net::IpAddress::parse(proxy.endpoint.host);
  if (bound && bound->is_wildcard()) http.host = side_channel.host;
  if (bound && bound->is_loopback() && proxy_address && !proxy_address->is_loopback()) {
    log_warning("A proxy on another machine cannot reach {}; set --host", http.to_string());
  }
  if (proxy.http_port != 0 && proxy.http_port != http.port) {
    log_warning("The proxy is told of http_port {}, though --port is {}", proxy.http_port, http.port);
    http.port = proxy.http_port;
  }

  std::vector<messaging::Registration> registrations;
  for (const bool prefill : {true, false}) {
    if (!(prefill ? proxy.as_prefill : proxy.as_decode)) continue;
    registrations.push_back({.registrant = {.prefill = prefill,
                                            .writes = api.transfer_mode == TransferMode::kPush,
                                            .http_address = http.to_string()},
                             .handshake = side_channel,
                             .notify_port = proxy.notify_port != 0 ? proxy.notify_port : side_channel.port,
                             .data_parallel_size = api.data_parallel_size,
                             .tensor_parallel_size = api.tensor_parallel_size});
  }
  return std::make_unique<messaging::Announcer>(proxy.endpoint, registrations);
}

// Serves until a signal's drain has ended, or the engine has failed.
class ServeLifecycle {
 public:
  ServeLifecycle(http::EventLoop& loop, FrontDoor& door, ServingStack& stack, std::optional<Duration> drain_limit)
      : loop_(loop), door_(door), stack_(stack), drain_limit_(drain_limit), watch_(loop), deadline_(loop) {}

  int run(std::unique_ptr<messaging::Announcer> announcer, const ServeSettings& settings) {
    announcer_ = std::move(announcer);
    on_stop_signal(loop_, [this] { drain(); });
    http::ModelCard card = stack_.api->card();
    card.separates_keys = door_.has_several_keys();
    const http::Handler routes = http::with_model_card(std::bind_front(&Api::handle, stack_.api.get()), card,
                                                       [this] { return stack_.api->adapter_digests(); });
    const auto capacity = [this, &settings] { return capacity_of(stack_, settings); };
    door_.open(http::with_capacity_header(routes, capacity), instance_status());
    loop_.post([this] { watch(); });
    log_info("Ready on {}", door_.url());
    loop_.run();
    return exit_status_;
  }

 private:
  static constexpr Duration kServingInterval = std::chrono::seconds(1);
  static constexpr Duration kDrainingInterval = std::chrono::milliseconds(20);
  // For /health to say why.
  static constexpr Duration kFailureNotice = std::chrono::seconds(3);
  // For error replies to reach their clients.
  static constexpr Duration kFailureGrace = std::chrono::seconds(5);

  void drain() {
    draining_ = true;
    if (closing_) {
      close();
      return;
    }
    announcer_.reset();
    stack_.api->begin_drain();
    log_info("Draining: running requests and leased KV come first; a second signal exits at once");
    if (drain_limit_) stop_after(*drain_limit_);
    watch_.start(kDrainingInterval, [this] { watch(); });
  }

  void watch() {
    if (closing_) return;
    const EngineStatus status = stack_.engine->status();
    if (!status.failure.empty()) {
      log_error("The engine failed: {}", status.failure);
      exit_status_ = EXIT_FAILURE;
      closing_ = true;
      announcer_.reset();
      stop_after(kFailureGrace);
      watch_.start(kFailureNotice, [this] { close(); });
    } else if (draining_ && status.drained && stack_.api->active_requests() == 0) {
      log_info("Drained");
      close();
    } else {
      watch_.start(draining_ ? kDrainingInterval : kServingInterval, [this] { watch(); });
    }
  }

  void close() {
    closing_ = true;
    door_.server().shut_down([this] { loop_.stop(); });
  }

  void stop_after(Duration delay) {
    deadline_.start(delay, [this] {
      log_warning("Out of time: stopping with {} requests unfinished", stack_.api->active_requests());
      loop_.stop();
    });
  }

  http::EventLoop& loop_;
  FrontDoor& door_;
  ServingStack& stack_;
  std::optional<Duration> drain_limit_;
  std::unique_ptr<messaging::Announcer> announcer_;
  http::Timer watch_;
  http::Timer deadline_;
  bool draining_ = false;
  bool closing_ = false;
  int exit_status_ = EXIT_SUCCESS;
};

void name_ports_of_ranks(const ParallelSettings& parallel) {
  if (!parallel.spans_hosts()) return;
  if (!parallel.headless && parallel.secret.empty()) {
    net::warn_of_open_port("workers", parallel.head.to_string(), "take a free rank, and with it read prompts",
                           "give every host the same ESTAFET_KV_SECRET");
  }
  const Topology& topology = parallel.topology;
  if (!parallel.local_ranks.empty() && topology.ranks_per_replica() * topology.replicas_in_step() > 1) {
    net::warn_of_open_port("collectives", "each rank", "read and write that rank's memory through UCX");
  }
}

}  // namespace

int run_serve(std::span<const std::string> args) {
  auto flags = parse_flags({.usage = "estafet serve MODEL [FLAGS]",
                            .summary = "Serves a model through the OpenAI API, with the flags of `vllm serve`.",
                            .flags = combine(serve_flags(), front_flags()),
                            .positional = "model"},
                           args);
  if (!flags) return EXIT_SUCCESS;
  follow_speculator(*flags);
  ServeSettings settings = read_serve_settings(*flags);
  log_notices(settings.notices);
  name_ports_of_ranks(settings.parallel);
  if (settings.parallel.headless) {
    for (const Flag& flag : combine(head_flags(), front_flags())) {
      flags->log_ignored({flag.name.c_str()}, "the head's applies");
    }
    return run_headless(*flags, std::move(settings));
  }

  http::EventLoop loop(Api::kBackgroundThreads);
  FrontDoor door(loop, *flags);
  if (!flags->text("uds").empty() && settings.transfer && settings.transfer->proxy) {
    fail(ErrorKind::kInvalid, "--uds does not go with proxy_ip: the proxy is told of a host and a port");
  }
  ServingStack stack;
  door.answer_while([&] { stack = start_serving_stack(*flags, settings, loop); });
  std::unique_ptr<messaging::Announcer> announcer;
  if (const auto address = stack.engine->address()) {
    log_info("KV side channel on {}, engine id {}", address->holder.to_string(), address->engine_id);
    if (settings.transfer->transport.secret.empty()) {
      net::warn_of_open_port("KV", address->holder.to_string(),
                             "pair with this instance, from an address on the allow-list",
                             "give every instance the same ESTAFET_KV_SECRET");
    }
    if (const auto& proxy = settings.transfer->proxy) {
      announcer = register_with_proxy(*proxy, settings.api, door.server().endpoint(), address->holder);
    }
  }
  return ServeLifecycle(loop, door, stack, read_drain_limit(*flags)).run(std::move(announcer), settings);
}

}  // namespace estafet
