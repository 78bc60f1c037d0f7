#include "router/json_members.h"

#include <limits>
#include <utility>

#include "base/error.h"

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

Json parse_reply(std::string_view text) {
  constexpr JsonLimits kLimits{.max_object_members = std::numeric_limits<int>::max(),
                               .max_values = std::numeric_limits<size_t>::max()};
  try {
    Json reply = parse_json(text, "the reply", kLimits);
    return reply.is_object() ? std::move(reply) : Json();
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace estafet::router
