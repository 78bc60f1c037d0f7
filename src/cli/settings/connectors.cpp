#include "cli/settings/connectors.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/system_resources.h"
#include "cli/flags/config_object.h"
#include "cli/settings/cache_size.h"
#include "tiers/folder_disk.h"

namespace estafet {
namespace {

constexpr int kMostDiskThreads = 256;
constexpr size_t kMostFolders = 8;

void read_folder(ConfigObject& tier, TierConfig& config, std::vector<std::string>& notices) {
  if (const auto type = tier.text("type"); type != "fs") {
    fail(ErrorKind::kUnsupported, "{} must be fs{}", tier.path_of("type"),
         type ? fmt::format(": tiers of type {} are not supported", *type) : "");
  }
  FolderConfig& folder = config.folders.emplace_back(tier.text("root_dir").value_or(""));
  if (folder.root.empty()) fail(ErrorKind::kInvalid, "{} must name a folder", tier.path_of("root_dir"));
  folder.max_bytes = tier.bytes("max_bytes", 1);
  config.read_threads += tier.integer("n_read_threads", 1, kMostDiskThreads).value_or(8);
  config.write_threads += tier.integer("n_write_threads", 1, kMostDiskThreads).value_or(2);
  tier.note_unknown_keys(notices);
}

void note_fixed_choices(ConfigObject& extra, std::vector<std::string>& notices) {
  extra.choice("spec_name", {"CPUOffloadingSpec", "TieringOffloadingSpec"});
  if (extra.has("block_size") && extra.has("blocks_per_chunk")) {
    fail(ErrorKind::kInvalid, "{} and blocks_per_chunk exclude each other", extra.path_of("block_size"));
  }
  extra.note_ignored({"block_size", "blocks_per_chunk"}, "entries have one size for every block size", notices);
  if (extra.choice("eviction_policy", {"lru", "arc"}) == "arc") {
    extra.note_ignored({"eviction_policy"}, "the least recently used prompt is evicted, from its end", notices);
  }
  if (!extra.boolean("canonical_layout").value_or(true)) {
    extra.note_ignored({"canonical_layout"}, "entries never depend on the layout", notices);
  }
}

// Reads an OffloadingConnector's kv_connector_extra_config. `host_bytes` overrides its cpu_bytes_to_use.
TierConfig read_tier_config(ConfigObject extra, std::optional<int64_t> host_bytes, std::vector<std::string>& notices) {
  TierConfig config;
  TierOptions& options = config.options;
  const auto configured = extra.bytes("cpu_bytes_to_use", 0);
  if (!configured && !host_bytes) {
    fail(ErrorKind::kInvalid, "{} is required, unless --kv-offloading-size is given",
         extra.path_of("cpu_bytes_to_use"));
  }
  if (host_bytes) extra.note_ignored({"cpu_bytes_to_use"}, "--kv-offloading-size sets it", notices);
  options.host_bytes = host_bytes.value_or(configured.value_or(0));
  options.prompt_only = extra.boolean("offload_prompt_only").value_or(true);
  options.store_threshold = extra.integer("store_threshold", 0).value_or(0);
  options.tracked_entries = extra.integer("max_tracker_size", 1).value_or(options.tracked_entries);
  options.strict_arithmetic = extra.boolean("strict_arithmetic").value_or(false);
  if (const auto seconds = extra.number("load_timeout", 0.01, 1e6)) options.patience = from_seconds(*seconds);
  note_fixed_choices(extra, notices);

  std::vector<ConfigObject> tiers = extra.objects("secondary_tiers");
  if (tiers.size() > kMostFolders) {
    fail(ErrorKind::kInvalid, "{} may have at most {} tiers", extra.path_of("secondary_tiers"), kMostFolders);
  }
  for (ConfigObject& tier : tiers) read_folder(tier, config, notices);
  extra.note_unknown_keys(notices);
  return config;
}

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

TierOptions open_tiers(const TierConfig& config, int replicas) {
  TierOptions options = config.options;
  log_info("Host tier: up to {}", format_bytes(options.host_bytes));
  if (const int64_t available = available_memory_bytes(); options.host_bytes > available) {
    log_warning("Only {} of memory is available; lower cpu_bytes_to_use or --kv-offloading-size",
                format_bytes(available));
  }
  options.host_bytes /= replicas;
  options.backlog_bytes /= replicas;
  options.start_runner = std::bind_front(start_tier_threads, config.read_threads, config.write_threads);
  for (const FolderConfig& folder : config.folders) {
    const auto disk = std::make_shared<FolderDisk>(folder.root, folder.max_bytes);
    log_info("Disk tier: up to {} in {}", format_bytes(disk->limit()), disk->folder().string());
    options.disks.push_back(disk);
  }
  return options;
}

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
