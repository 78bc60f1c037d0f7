#include "cli/transfer_config.h"

#include <initializer_list>

#include "base/error.h"
#include "base/hash.h"
#include "cli/config_object.h"
#include "cli/environment.h"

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

void note_ignored_keys(ConfigObject& object, std::initializer_list<const char*> keys, std::string_view reason,
                       std::vector<std::string>& notices) {
  for (const char* key : keys) {
    if (object.has(key)) notices.push_back(fmt::format("{} has no effect: {}", object.path_of(key), reason));
  }
}

void read_extra_config(ConfigObject extra, TransferConfig& config, std::vector<std::string>& notices) {
  TransferOptions& options = config.options;
  options.lease_duration = read_seconds(extra, "kv_lease_duration", options.lease_duration);
  options.registration_timeout = read_seconds(extra, "push_registration_timeout", options.lease_duration);
  options.idle_link_duration = read_seconds(extra, "engine_ttl", options.idle_link_duration);
  options.conversation_lease_duration =
      read_seconds(extra, "decoder_kv_blocks_ttl", options.conversation_lease_duration);
  options.conversation_threshold =
      static_cast<int>(extra.number("kv_recompute_threshold", 0, 1e9).value_or(options.conversation_threshold));
  options.strict_arithmetic = extra.boolean("strict_arithmetic").value_or(false);
  config.bidirectional = extra.boolean("bidirectional_kv_xfer").value_or(false);
  config.transport.allowed_peers = extra.texts("allowed_peers");
  config.transport.secret = extra.secret("shared_secret").value_or(environment_text("ESTAFET_KV_SECRET").value_or(""));

  if (!extra.boolean("enforce_handshake_compat").value_or(true)) {
    note_ignored_keys(extra, {"enforce_handshake_compat"}, "a peer's identity is always checked", notices);
  }
  note_ignored_keys(extra, {"backends", "num_threads"}, "transfers run on UCX, with a thread of their own", notices);
  note_ignored_keys(extra, {"enable_cross_layers_blocks"}, "VLLM_KV_CACHE_LAYOUT sets the layout", notices);
  for (const std::string& unknown : extra.unknown_keys()) notices.push_back("No effect: " + unknown);
}

void read_buffer_config(ConfigObject& top, TransferConfig& config, std::vector<std::string>& notices) {
  const auto device = top.choice("kv_buffer_device", {"cpu", "cuda", "xpu", "tpu"});
  config.staging = device == "cpu";
  if (!config.staging) {
    note_ignored_keys(top, {"kv_buffer_device", "kv_buffer_size"},
                      "pages are sent straight from the cache unless kv_buffer_device is cpu", notices);
  } else if (const auto bytes = top.number("kv_buffer_size", 1, 0x1p53)) {
    config.staging_bytes = static_cast<int64_t>(*bytes);
  }
}

}  // namespace

TransferConfig read_transfer_config(const Json& object, std::vector<std::string>& notices) {
  ConfigObject top(object, "--kv-transfer-config");
  TransferConfig config;
  const auto connector = top.choice("kv_connector", {"NixlConnector", "NixlPullConnector", "NixlPushConnector"});
  config.mode = connector == "NixlPushConnector" ? TransferMode::kPush : TransferMode::kPull;
  // An instance of any role can do the work of every role.
  const auto role = top.choice("kv_role", {"kv_producer", "kv_consumer", "kv_both"});
  config.options.engine_id = top.text("engine_id").value_or(random_hex(kRandomIdDigits));
  config.options.incarnation = random_hex(kRandomIdDigits);
  config.options.recompute_on_failure = top.choice("kv_load_failure_policy", {"recompute", "fail"}) != "fail";
  config.transport.host =
      environment_text("VLLM_NIXL_SIDE_CHANNEL_HOST").value_or(top.text("kv_ip").value_or(config.transport.host));
  config.transport.port = environment_port("VLLM_NIXL_SIDE_CHANNEL_PORT").value_or(0);
  read_buffer_config(top, config, notices);
  read_extra_config(top.object("kv_connector_extra_config"), config, notices);

  note_ignored_keys(top, {"kv_port"}, "VLLM_NIXL_SIDE_CHANNEL_PORT sets the port", notices);
  note_ignored_keys(top, {"kv_rank", "kv_parallel_size"}, "each request names its peer", notices);
  note_ignored_keys(top, {"kv_connector_module_path"}, "the connectors are built in", notices);
  note_ignored_keys(top, {"enable_permute_local_kv"}, "any two layouts pair", notices);
  if (const auto unknown = top.unknown_keys(); !unknown.empty()) fail(ErrorKind::kInvalid, "{}", unknown.front());
  if (!connector)
    fail(ErrorKind::kInvalid, "--kv-transfer-config needs kv_connector: NixlConnector or NixlPushConnector");
  if (!role) fail(ErrorKind::kInvalid, "--kv-transfer-config needs kv_role: kv_producer, kv_consumer or kv_both");
  if (config.options.engine_id.empty() || config.options.engine_id.size() > kMaxEngineIdBytes) {
    fail(ErrorKind::kInvalid, "{} must have 1 to {} bytes", top.path_of("engine_id"), kMaxEngineIdBytes);
  }
  return config;
}

}  // namespace estafet
