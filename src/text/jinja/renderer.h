#pragma once

#include <span>
#include <string_view>

#include "base/json_fwd.h"
#include "text/jinja/syntax.h"
#include "text/marked_text.h"

namespace estafet::jinja {

struct Variable {
  std::string_view name;
  const Json* value = nullptr;
};

// Runs a template within the limits of limits.h. Of two variables with one name, the later counts.
// What the template itself writes is marked as trusted, and so is `trusted`: views into the variables' strings.
// Thread-safe. Throws an Error that names the line.
MarkedText render_program(const Program& program, std::span<const Variable> variables,
                          std::span<const std::string_view> trusted);

}  // namespace estafet::jinja
