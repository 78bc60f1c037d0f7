#include "cli/settings/tier_config.h"

#include <functional>
#include <memory>

#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"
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

}  // namespace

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

}  // namespace estafet
