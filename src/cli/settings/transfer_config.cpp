#include "cli/settings/transfer_config.h"

#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "cli/flags/config_object.h"
#include "cli/flags/environment.h"
#include "net/interfaces.h"

namespace estafet {
namespace {

constexpr size_t kRandomIdDigits = 32;
constexpr size_t kMaxEngineIdBytes = 128;

Duration read_seconds(ConfigObject& extra, const std::string& key, Duration fallback) {
  constexpr double kShortest = 0.01;
  constexpr double kLongest = 365.0 * 24 * 3600;
  const auto seconds = extra.number(key, kShortest, kLongest);
  return seconds ? from_seconds(*seconds) : fallback;
}

int read_port(ConfigObject& extra, const std::string& key) { return extra.integer(key, 0, kHighestPort).value_or(0); }

std::optional<ProxyConfig> read_proxy_config(ConfigObject& extra, std::string_view role,
                                             std::vector<std::string>& notices) {
  ProxyConfig proxy{.endpoint = {extra.text("proxy_ip").value_or(""), read_port(extra, "proxy_ping_port")},
                    .as_prefill = role != "kv_consumer",
                    .as_decode = role != "kv_producer",
                    .http_port = read_port(extra, "http_port"),
                    .notify_port = read_port(extra, "notify_port")};
  if (proxy.endpoint.host.empty()) {
    extra.note_ignored({"proxy_ping_port", "http_port", "notify_port"}, "there is no proxy_ip", notices);
    return std::nullopt;
  }
  if (proxy.endpoint.port == 0) {
    fail(ErrorKind::kInvalid, "{} must be set beside proxy_ip, as a rule to 36367", extra.path_of("proxy_ping_port"));
  }
  extra.note_ignored({"notify_port"}, "the proxy is told of it, but notices travel with the KV", notices);
  return proxy;
}

// What MoRIIOConnector has beside the keys that all connectors share.
void read_moriio_config(ConfigObject& extra, std::string_view role, TransferConfig& config,
                        std::vector<std::string>& notices) {
  config.mode = extra.boolean("read_mode").value_or(false) ? TransferMode::kPull : TransferMode::kPush;
  config.proxy = read_proxy_config(extra, role, notices);
  config.transport.port = read_port(extra, "handshake_port");
  TransferOptions& options = config.options;
  options.lease_duration = read_seconds(extra, "defer_timeout", options.lease_duration);

  extra.note_ignored({"backend", "qp_per_transfer", "post_batch_size", "num_workers"},
                     "transfers pick their own transport and have one thread", notices);
  extra.note_ignored({"transfer_timeout", "recv_abort_timeout"},
                     "kv_lease_duration and push_registration_timeout bound every wait", notices);
  extra.note_ignored({"remote_hosts", "remote_dp_size_local"}, "every rank advertises its own address", notices);
  extra.note_ignored({"proxy_port", "local_ping_port"}, "registration needs only proxy_ping_port", notices);
}

std::string address_towards_proxy(const std::string& proxy, const ConfigObject& extra) {
  try {
    return net::address_towards(proxy).to_string();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}; correct it, or set host_ip", extra.path_of("proxy_ip"), error.what());
  }
}

void read_side_channel(ConfigObject& top, ConfigObject& extra, TransferConfig& config,
                       std::vector<std::string>& notices) {
  std::optional<std::string> host = top.text("kv_ip");
  if (auto variable = environment_text("VLLM_NIXL_SIDE_CHANNEL_HOST")) host = std::move(variable);
  if (config.moriio) {
    if (auto variable = environment_text("VLLM_HOST_IP"); variable && !host) host = std::move(variable);
    if (auto key = extra.text("host_ip"); key && !key->empty()) host = std::move(key);
  }
  config.host_named = host || config.proxy;
  UcxTransportOptions& transport = config.transport;
  if (host) {
    transport.host = *host;
  } else if (config.proxy) {
    transport.host = address_towards_proxy(config.proxy->endpoint.host, extra);
  } else if (config.moriio) {
    notices.emplace_back("With neither host_ip nor proxy_ip, KV is exchanged only within this machine");
  }
  transport.port = environment_port("VLLM_NIXL_SIDE_CHANNEL_PORT").value_or(transport.port);
}

void read_extra_config(ConfigObject& extra, TransferConfig& config, std::vector<std::string>& notices) {
  TransferOptions& options = config.options;
  options.lease_duration = read_seconds(extra, "kv_lease_duration", options.lease_duration);
  options.registration_timeout = read_seconds(extra, "push_registration_timeout", options.lease_duration);
  options.idle_link_duration = read_seconds(extra, "engine_ttl", options.idle_link_duration);
  options.conversation_lease_duration =
      read_seconds(extra, "decoder_kv_blocks_ttl", options.conversation_lease_duration);
  options.conversation_threshold = extra.integer("kv_recompute_threshold", 0).value_or(options.conversation_threshold);
  options.strict_arithmetic = extra.boolean("strict_arithmetic").value_or(false);
  config.bidirectional = extra.boolean("bidirectional_kv_xfer").value_or(false);
  config.transport.allowed_peers = extra.texts("allowed_peers");
  config.transport.secret = extra.secret("shared_secret").value_or(environment_text(kSecretVariable).value_or(""));

  if (!extra.boolean("enforce_handshake_compat").value_or(true)) {
    extra.note_ignored({"enforce_handshake_compat"}, "a peer's identity is always checked", notices);
  }
  extra.note_ignored({"backends", "num_threads"}, "transfers pick their own transport and have one thread", notices);
  extra.note_ignored({"enable_cross_layers_blocks"}, "VLLM_KV_CACHE_LAYOUT sets the layout", notices);
  extra.note_unknown_keys(notices);
}

void read_buffer_config(ConfigObject& top, TransferConfig& config, std::vector<std::string>& notices) {
  const auto device = top.choice("kv_buffer_device", {"cpu", "cuda", "xpu", "tpu"});
  config.staging = device == "cpu";
  if (!config.staging) {
    top.note_ignored({"kv_buffer_device", "kv_buffer_size"},
                     "pages are sent straight from the cache unless kv_buffer_device is cpu", notices);
  } else {
    config.staging_bytes = top.bytes("kv_buffer_size", 1);
  }
}

}  // namespace

TransferConfig read_transfer_config(const Json& object, std::vector<std::string>& notices) {
  ConfigObject top(object, "--kv-transfer-config");
  TransferConfig config;
  const auto connector =
      top.choice("kv_connector", {"NixlConnector", "NixlPullConnector", "NixlPushConnector", "MoRIIOConnector"});
  config.mode = connector == "NixlPushConnector" ? TransferMode::kPush : TransferMode::kPull;
  config.moriio = connector == "MoRIIOConnector";
  // An instance of any role can do the work of every role.
  const auto role = top.choice("kv_role", {"kv_producer", "kv_consumer", "kv_both"});
  config.options.engine_id = top.text("engine_id").value_or(random_hex(kRandomIdDigits));
  config.options.incarnation = random_hex(kRandomIdDigits);
  config.options.recompute_on_failure = top.choice("kv_load_failure_policy", {"recompute", "fail"}) != "fail";
  read_buffer_config(top, config, notices);
  ConfigObject extra = top.object("kv_connector_extra_config");
  if (config.moriio) read_moriio_config(extra, role.value_or(""), config, notices);
  read_side_channel(top, extra, config, notices);
  read_extra_config(extra, config, notices);

  top.note_ignored({"kv_port"},
                   config.moriio ? "handshake_port sets the port" : "VLLM_NIXL_SIDE_CHANNEL_PORT sets the port",
                   notices);
  top.note_ignored({"kv_rank", "kv_parallel_size"}, "each request names its peer", notices);
  top.note_ignored({"kv_connector_module_path"}, "the connectors are built in", notices);
  top.note_ignored({"enable_permute_local_kv"}, "any two layouts pair", notices);
  top.refuse_unknown_keys();
  if (!connector) {
    fail(ErrorKind::kInvalid,
         "--kv-transfer-config needs kv_connector: NixlConnector, NixlPushConnector or MoRIIOConnector");
  }
  if (!role) fail(ErrorKind::kInvalid, "--kv-transfer-config needs kv_role: kv_producer, kv_consumer or kv_both");
  if (config.options.engine_id.empty() || config.options.engine_id.size() > kMaxEngineIdBytes) {
    fail(ErrorKind::kInvalid, "{} must have 1 to {} bytes", top.path_of("engine_id"), kMaxEngineIdBytes);
  }
  return config;
}

}  // namespace estafet
