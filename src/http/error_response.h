#pragma once

#include <exception>
#include <string_view>

#include "http/message.h"

namespace estafet::http {

// vLLM's shape: {"error": {"message", "type", "param", "code"}}. An empty `param` becomes null.
Response error_response(int status, std::string_view message, std::string_view param = {});

// An Error by its kind: invalid and unsupported 400, not found 404, too large 413, overloaded 429, unavailable 503.
// Anything else is 500.
Response error_response(const std::exception& error);

}  // namespace estafet::http
