#pragma once

#include <string_view>

#include "text/jinja/builtin.h"

namespace estafet::jinja {

// `value | name(arguments)`.
Value apply_filter(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace estafet::jinja
