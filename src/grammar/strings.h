#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "grammar/rules.h"

namespace estafet::grammar {

// An expression for the JSON strings that a flat schema allows, or nothing if there are none.
std::optional<std::string> quoted_string_expression(Rules& rules, const Json& schema);

// The same strings as the value of an XML parameter: without quotes or escapes, and with the tag that ends it.
std::optional<std::string> bare_string_expression(Rules& rules, const Json& schema);

// What follows a value that is written as an XML parameter.
std::string parameter_end_expression();

}  // namespace estafet::grammar
