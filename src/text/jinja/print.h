#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/jinja/object.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

// Values to text as Python writes them, and values to and from JSON.
namespace estafet::jinja {

// Python's str(). What is undefined prints as nothing.
std::string_view to_text(Sandbox& sandbox, const Value& value);

// Python's repr().
void append_repr(Sandbox& sandbox, std::string& text, const Value& value);

// Python's `pattern % operand`.
Value format_percent(Sandbox& sandbox, std::string_view pattern, const Value& operand);

// Python's `pattern.format(...)`, without fields nested in a field.
Value format_braces(Sandbox& sandbox, std::string_view pattern, const Arguments& arguments);

// The result points into `json`.
Value from_json(Sandbox& sandbox, const Json& json);

// The tojson filter as transformers defines it, on Python's json.dumps.
Value to_json(Sandbox& sandbox, const Value& value, const Arguments& arguments);

}  // namespace estafet::jinja
