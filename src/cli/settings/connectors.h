#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "cli/settings/transfer_config.h"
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

// Opens the folders. The options are those of each of so many data-parallel ranks.
TierOptions open_tiers(const TierConfig& config, int replicas);

struct Connectors {
  std::optional<TransferConfig> transfer;
  std::optional<TierConfig> tiers;
};

// Reads --kv-transfer-config, with the children of a MultiConnector, and --kv-offloading-size. Adds to `notices`
// whatever has no effect. Throws an Error that names the key at fault.
Connectors read_connectors(const Flags& flags, std::vector<std::string>& notices);

// The prefill/decode connector within a --kv-transfer-config, which gets an empty one if it has only tiers.
Json& transfer_connector_in(Json& config);

}  // namespace estafet
