#pragma once

#include <string_view>

#include "text/jinja/arguments.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// Python's `pattern % operand`.
Value format_percent(Sandbox& sandbox, std::string_view pattern, const Value& operand);

// Python's `pattern.format(...)`, without fields nested in a field.
Value format_braces(Sandbox& sandbox, std::string_view pattern, const Arguments& arguments);

}  // namespace estafet::jinja
