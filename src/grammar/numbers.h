#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "grammar/rules.h"

namespace estafet::grammar {

// An expression for JSON numbers within a flat schema's bounds and multipleOf, or nothing if there are none. Every
// number has a bounded length.
std::optional<std::string> number_expression(Rules& rules, const Json& schema, bool whole);

// Whether one number meets those keywords.
bool number_fits(const Json& schema, const Json& number);

// Whether the bounds leave no number at all.
bool has_empty_range(const Json& schema);

}  // namespace estafet::grammar
