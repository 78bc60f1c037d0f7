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

inline constexpr const char* kSecretVariable = "ESTAFET_KV_SECRET";

// Where, and as what, an instance of MoRIIOConnector registers.
struct ProxyConfig {
  Endpoint endpoint;
  bool as_prefill = false;
  bool as_decode = false;
  int http_port = 0;  // 0 if not given, like the next
  int notify_port = 0;
};

struct TransferConfig {
  TransferMode mode = TransferMode::kPull;
  bool moriio = false;
  std::optional<ProxyConfig> proxy;
  bool bidirectional = false;
  bool staging = false;
  std::optional<int64_t> staging_bytes;
  TransferOptions options;  // less what depends on the model: identity, arithmetic and host_pages
  UcxTransportOptions transport;
  bool host_named = false;  // by the user, or by the route to the proxy; otherwise transport.host is loopback
};

// Reads --kv-transfer-config and the side channel's variables, adding to `notices` whatever has no effect.
// Throws an Error that names the key at fault.
TransferConfig read_transfer_config(const Json& object, std::vector<std::string>& notices);

}  // namespace estafet
