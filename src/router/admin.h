#pragma once

#include <optional>
#include <string_view>

#include "http/message.h"

namespace estafet::router {

struct Context;

// Why this request may not see or change the list of instances, if it may not.
std::optional<std::string_view> admin_refusal(const http::Request& request, bool allow_remote);

// GET, POST and DELETE /instances. Each answers with the list as it then stands. Throws Error.
http::Response handle_instances(Context& context, const http::Request& request);

}  // namespace estafet::router
