#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/options.h"
#include "base/json_fwd.h"
#include "net/ucx_transport.h"
#include "transfer/options.h"

namespace estafet {

struct TransferConfig {
  TransferMode mode = TransferMode::kPull;
  bool bidirectional = false;
  bool staging = false;
  std::optional<int64_t> staging_bytes;
  TransferOptions options;  // less what depends on the model: identity, arithmetic and host_pages
  UcxTransportOptions transport;
};

// Reads --kv-transfer-config and the side channel's variables, adding to `notices` whatever has no effect.
// Throws an Error that names the key at fault.
TransferConfig read_transfer_config(const Json& object, std::vector<std::string>& notices);

}  // namespace estafet
