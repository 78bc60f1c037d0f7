#pragma once

#include <optional>
#include <string>

#include "api/request/fields.h"
#include "base/endpoint.h"

// Where a request says that its KV is. Each of these refuses an address that is missing or malformed.
namespace estafet::api {

// From remote_host and remote_port.
Endpoint read_holder(const Field& params);

// MoRIIO's proxies put the prefill instance's registered address into the request id, or else into remote_host and
// remote_handshake_port.
Endpoint read_moriio_holder(const Field& params, const std::optional<std::string>& request_id);

}  // namespace estafet::api
