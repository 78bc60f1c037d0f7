#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/jinja/syntax.h"

namespace estafet::jinja {

struct Variable {
  std::string_view name;
  const Json* value = nullptr;
};

// Runs a template within the limits of limits.h. Of two variables with one name, the later counts.
// Thread-safe. Throws an Error that names the line.
std::string render_program(const Program& program, std::span<const Variable> variables);

}  // namespace estafet::jinja
