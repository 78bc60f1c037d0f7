#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/syntax.h"

namespace estafet::jinja {

// Throws an Error that names the line. Unknown filters and tests are found only when they are reached.
std::unique_ptr<const Program> parse_program(std::string_view source);

}  // namespace estafet::jinja
