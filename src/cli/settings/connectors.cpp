#include "cli/settings/connectors.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet {
namespace {

constexpr const char* kExtraConfig = "kv_connector_extra_config";
constexpr const char* kOffloadingConnector = "OffloadingConnector";
constexpr const char* kMultiConnector = "MultiConnector";

bool is_connector(const Json& config, const char* name) {
  return config.is_object() && config.value("kv_connector", Json()) == name;
}

class ConnectorReader {
 public:
  ConnectorReader(std::optional<int64_t> host_bytes, std::vector<std::string>& notices)
      : host_bytes_(host_bytes), notices_(notices) {}

  void read(ConfigObject config, const Json& inherited) {
    const auto name = config.choice("kv_connector", {"NixlConnector", "NixlPullConnector", "NixlPushConnector",
                                                     "MoRIIOConnector", kOffloadingConnector, kMultiConnector});
    // A child's keys go before those of its MultiConnector.
    Json keys = inherited;
    keys.update(config.json());
    if (name == kMultiConnector) {
      keys.erase("kv_connector");
      keys.erase(kExtraConfig);
      read_children(config, keys);
    } else if (name == kOffloadingConnector) {
      require_first(connectors_.tiers.has_value(), config, kOffloadingConnector);
      connectors_.tiers = read_tier_config(config.object(kExtraConfig), host_bytes_, notices_);
      check_keys_without_peers(config);
    } else {
      require_first(connectors_.transfer.has_value(), config, "prefill/decode connector");
      connectors_.transfer = read_transfer_config(keys, notices_);
    }
  }

  Connectors finish() {
    if (host_bytes_ && !connectors_.tiers) connectors_.tiers = {.options = {.host_bytes = *host_bytes_}};
    return std::move(connectors_);
  }

 private:
  static void require_first(bool seen, const ConfigObject& config, std::string_view kind) {
    if (seen) fail(ErrorKind::kUnsupported, "{} is a second {}; keep one", config.path_of("kv_connector"), kind);
  }

  void read_children(ConfigObject& config, const Json& inherited) {
    ConfigObject extra = config.object(kExtraConfig);
    std::vector<ConfigObject> children = extra.objects("connectors");
    if (children.empty()) fail(ErrorKind::kInvalid, "{} must list the connectors", extra.path_of("connectors"));
    for (ConfigObject& child : children) read(std::move(child), inherited);
    extra.note_unknown_keys(notices_);
    if (!connectors_.transfer) check_keys_without_peers(config);
  }

  void check_keys_without_peers(ConfigObject& config) {
    config.choice("kv_role", {"kv_producer", "kv_consumer", "kv_both"});
    if (config.choice("kv_load_failure_policy", {"recompute", "fail"}) == "fail") {
      config.note_ignored({"kv_load_failure_policy"}, "what a tier cannot give is computed", notices_);
    }
    config.note_ignored({"engine_id", "kv_buffer_device", "kv_buffer_size", "kv_rank", "kv_parallel_size", "kv_ip",
                         "kv_port", "kv_connector_module_path", "enable_permute_local_kv"},
                        "it concerns only a prefill/decode connector", notices_);
    config.refuse_unknown_keys();
  }

  std::optional<int64_t> host_bytes_;
  std::vector<std::string>& notices_;
  Connectors connectors_;
};

}  // namespace

Connectors read_connectors(const Flags& flags, std::vector<std::string>& notices) {
  std::optional<int64_t> host_bytes;
  if (flags.number("kv-offloading-size") > 0) {
    host_bytes = static_cast<int64_t>(flags.number("kv-offloading-size") * 0x1p30);
  } else {
    flags.note_ignored({"kv-offloading-backend"}, "--kv-offloading-size is not set", notices);
  }
  ConnectorReader reader(host_bytes, notices);
  if (const Json config = flags.json("kv-transfer-config"); !config.empty()) {
    reader.read({config, "--kv-transfer-config"}, Json::object());
  }
  return reader.finish();
}

Json& transfer_connector_in(Json& config) {
  if (is_connector(config, kOffloadingConnector)) {
    config = {{"kv_connector", kMultiConnector}, {kExtraConfig, {{"connectors", Json::array({config})}}}};
  }
  const Json::json_pointer list(fmt::format("/{}/connectors", kExtraConfig));
  if (!is_connector(config, kMultiConnector) || !config.contains(list) || !config[list].is_array()) return config;
  Json& children = config[list];
  const auto found = std::ranges::find_if(
      children, [](const Json& child) { return child.is_object() && !is_connector(child, kOffloadingConnector); });
  Json& child = found == children.end() ? children.emplace_back(Json::object()) : *found;
  if (config.contains("engine_id")) child.emplace("engine_id", Json(config.at("engine_id")));
  return child;
}

}  // namespace estafet
