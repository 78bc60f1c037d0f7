#pragma once

#include <string>
#include <string_view>

#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// Python's str(). What is undefined prints as nothing.
std::string_view to_text(Sandbox& sandbox, const Value& value);

// Python's repr().
void append_repr(Sandbox& sandbox, std::string& text, const Value& value);

}  // namespace estafet::jinja
