#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/config_object.h"
#include "tiers/options.h"

namespace estafet {

struct FolderConfig {
  std::string root;
  std::optional<int64_t> max_bytes;
};

struct TierConfig {
  TierOptions options;  // less the disks, the threads, and what depends on the model
  std::vector<FolderConfig> folders;
  int read_threads = 0;
  int write_threads = 0;
};

// Reads an OffloadingConnector's kv_connector_extra_config, adding to `notices` whatever has no effect. `host_bytes`
// overrides its cpu_bytes_to_use. Throws an Error that names the key at fault.
TierConfig read_tier_config(ConfigObject extra, std::optional<int64_t> host_bytes, std::vector<std::string>& notices);

// Opens the folders. The options are those of each of so many data-parallel ranks.
TierOptions open_tiers(const TierConfig& config, int replicas);

}  // namespace estafet
