#pragma once

#include <optional>
#include <string>

#include "http/message.h"
#include "http/server.h"

namespace estafet::api {

// The X-Request-Id header, as valid UTF-8 so that it survives a trip through JSON.
std::optional<std::string> find_request_id(const http::Request& request);

// `reply`, made to carry the request's X-Request-Id, or a fresh one, whatever its status.
http::ReplyPtr with_request_id_header(const http::Request& request, http::ReplyPtr reply);

}  // namespace estafet::api
