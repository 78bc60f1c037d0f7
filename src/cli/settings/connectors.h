#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "cli/settings/tier_config.h"
#include "cli/settings/transfer_config.h"

namespace estafet {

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
