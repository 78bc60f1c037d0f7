#pragma once

#include <string_view>

#include "text/jinja/arguments.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// `value is name(arguments)`.
bool apply_test(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace estafet::jinja
