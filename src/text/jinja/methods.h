#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// A method of a string, a list or a dict, bound to it. One that would change its owner is undefined.
std::optional<Value> find_method(Sandbox& sandbox, const Value& owner, std::string_view name);

}  // namespace estafet::jinja
