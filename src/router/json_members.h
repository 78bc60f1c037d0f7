#pragma once

#include <string_view>
#include <utility>

#include "base/json.h"

namespace estafet::router {

// Null if `value` is not an object or lacks the member.
inline const Json& member(const Json& value, std::string_view name) {
  static const Json kNull;
  const auto found = value.find(name);
  return found == value.end() ? kNull : *found;
}

// Sets a member to null if it is there, and returns what it was.
inline Json take_member(Json& value, std::string_view name) {
  const auto found = value.find(name);
  return found == value.end() ? Json() : std::exchange(*found, nullptr);
}

}  // namespace estafet::router
