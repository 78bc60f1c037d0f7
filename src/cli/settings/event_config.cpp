#include "cli/settings/event_config.h"

#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/flags/config_object.h"
#include "net/ip_address.h"
#include "net/open_port.h"

namespace estafet {
namespace {

constexpr const char* kEventsFlag = "kv-events-config";
constexpr int kUsualEventPort = 5557;

std::optional<Endpoint> read_tcp_endpoint(ConfigObject& config, const std::string& key) {
  constexpr std::string_view kScheme = "tcp://";
  const std::optional<std::string> text = config.text(key);
  if (!text) return std::nullopt;
  const auto endpoint = text->starts_with(kScheme) ? parse_endpoint(text->substr(kScheme.size())) : std::nullopt;
  if (!endpoint) fail(ErrorKind::kInvalid, "{} must be tcp://HOST:PORT, not '{}'", config.path_of(key), *text);
  return endpoint;
}

bool is_any_address(const std::string& host) { return host == "*" || host == "0.0.0.0" || host == "::"; }

// A port of 0 stays a free one.
Endpoint with_port_offset(Endpoint endpoint, int offset) {
  if (endpoint.port != 0) endpoint.port += offset;
  if (endpoint.port > kHighestPort) {
    fail(ErrorKind::kInvalid, "--{} needs lower ports: each rank takes the next", kEventsFlag);
  }
  return endpoint;
}

Endpoint in_numbers(const Endpoint& endpoint) {
  return {net::resolve_host(endpoint.host).front().to_string(), endpoint.port};
}

}  // namespace

std::optional<messaging::PublisherOptions> read_event_config(const Flags& flags, std::vector<std::string>& notices) {
  const Json object = flags.json(kEventsFlag);
  ConfigObject config(object, fmt::format("--{}", kEventsFlag));
  const bool enabled = config.boolean("enable_kv_cache_events").value_or(false);
  const bool has_publisher = config.choice("publisher", {"zmq", "null"}) != "null";
  const std::optional<Endpoint> endpoint = read_tcp_endpoint(config, "endpoint");
  messaging::PublisherOptions options{.endpoint = endpoint.value_or(Endpoint{"127.0.0.1", kUsualEventPort}),
                                      .binds = !endpoint || is_any_address(endpoint->host),
                                      .replay = read_tcp_endpoint(config, "replay_endpoint"),
                                      .topic = config.text("topic").value_or("")};
  for (auto [key, count] : {std::pair{"buffer_steps", &options.kept_batches},
                            {"hwm", &options.socket_batches},
                            {"max_queue_size", &options.queued_batches}}) {
    *count = config.integer(key, 0).value_or(*count);
  }
  config.refuse_unknown_keys();
  if (!enabled || !has_publisher) {
    if (!object.empty()) {
      notices.push_back(
          fmt::format("--{} has no effect: it needs enable_kv_cache_events and the publisher zmq", kEventsFlag));
    }
    return std::nullopt;
  }
  // Events spell out prompts, so they are no more exposed than the API unless an address says so.
  if (options.endpoint.host == "*") options.endpoint.host = flags.text("host");
  if (options.replay && options.replay->host == "*") options.replay->host = flags.text("host");
  return options;
}

std::vector<std::unique_ptr<messaging::EventPublisher>> open_event_publishers(const messaging::PublisherOptions& first,
                                                                              int ranks) {
  std::vector<std::unique_ptr<messaging::EventPublisher>> publishers(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    messaging::PublisherOptions options = first;
    options.rank = rank;
    options.endpoint = with_port_offset(first.binds ? in_numbers(first.endpoint) : first.endpoint, rank);
    if (first.replay) options.replay = with_port_offset(in_numbers(*first.replay), rank);
    try {
      publishers[rank] = std::make_unique<messaging::EventPublisher>(options);
    } catch (const Error& error) {
      fail(error.kind(), "--{}: {}; choose another endpoint or replay_endpoint", kEventsFlag, error.what());
    }
    if (first.binds) options.endpoint.port = publishers[rank]->port();
    log_info("KV events {} tcp://{}", first.binds ? "on" : "go to", options.endpoint.to_string());
    if (first.binds) net::warn_of_open_port("KV events", options.endpoint.to_string(), "read prompts");
    if (options.replay) {
      const Endpoint replay{options.replay->host, publishers[rank]->replay_port()};
      net::warn_of_open_port("replaying KV events", replay.to_string(), "read prompts");
    }
  }
  return publishers;
}

void shift_event_ports(Flags& flags, int offset) {
  std::vector<std::string> notices;
  const std::optional<messaging::PublisherOptions> options = read_event_config(flags, notices);
  if (!options) return;
  Json config = flags.json(kEventsFlag);
  // The router reaches an instance over loopback, so `*` must not become the one other address that --host names.
  const auto shift = [&](const char* key, Endpoint endpoint, bool follows_host) {
    if (follows_host && !is_any_address(endpoint.host)) endpoint.host = "*";
    config[key] = "tcp://" + with_port_offset(std::move(endpoint), offset).to_string();
  };
  if (options->binds) shift("endpoint", options->endpoint, /*follows_host=*/true);
  if (options->replay) {
    shift("replay_endpoint", *options->replay, config["replay_endpoint"].get<std::string>().starts_with("tcp://*:"));
  }
  flags.set(kEventsFlag, dump_json(config));
}

}  // namespace estafet
