#pragma once

#include <string_view>

#include "base/json.h"

namespace estafet::router {

// Null if `value` is not an object or lacks the member.
const Json& member(const Json& value, std::string_view name);

// Sets a member to null if it is there, and returns what it was.
Json take_member(Json& value, std::string_view name);

}  // namespace estafet::router
