#pragma once

#include <optional>
#include <string>

#include "http/message.h"

namespace estafet::api {

// The X-Request-Id header, as valid UTF-8 so that it survives a trip through JSON.
std::optional<std::string> find_request_id(const http::Request& request);

}  // namespace estafet::api
