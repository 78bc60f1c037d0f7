#include "router/json_members.h"

#include <utility>

namespace estafet::router {

const Json& member(const Json& value, std::string_view name) {
  static const Json kNull;
  const auto found = value.find(name);
  return found == value.end() ? kNull : *found;
}

Json take_member(Json& value, std::string_view name) {
  const auto found = value.find(name);
  return found == value.end() ? Json() : std::exchange(*found, nullptr);
}

}  // namespace estafet::router
