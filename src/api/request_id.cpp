#include "api/request_id.h"

#include <string_view>

#include "base/utf8.h"

namespace estafet::api {

std::optional<std::string> find_request_id(const http::Request& request) {
  const std::optional<std::string_view> id = request.header("X-Request-Id");
  if (!id || id->empty()) return std::nullopt;
  return to_valid_utf8(*id);
}

}  // namespace estafet::api
