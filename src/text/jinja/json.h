#pragma once

#include "base/json_fwd.h"
#include "text/jinja/arguments.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// The result points into `json`.
Value from_json(Sandbox& sandbox, const Json& json);

// The tojson filter as transformers defines it, on Python's json.dumps.
Value to_json(Sandbox& sandbox, const Value& value, const Arguments& arguments);

}  // namespace estafet::jinja
