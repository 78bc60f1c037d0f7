#pragma once

#include "text/jinja/builtin.h"

namespace estafet::jinja {

// The methods of Python's str.
const BuiltinTable& string_methods();

}  // namespace estafet::jinja
