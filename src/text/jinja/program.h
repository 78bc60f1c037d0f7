#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "base/json_fwd.h"
#include "text/marked_text.h"

// Jinja as transformers runs it for chat templates. A template is parsed once, and rendered any number of times.
namespace estafet::jinja {

struct Program;

// Throws an Error that names the line. Unknown filters and tests are found only when they are reached.
std::shared_ptr<const Program> parse_program(std::string_view source);

struct Variable {
  std::string_view name;
  const Json* value = nullptr;
};

// Runs a template within the limits of sandbox.h. Of two variables with one name, the later counts.
// What the template itself writes is marked as trusted, and so is `trusted`: views into the variables' strings.
// Thread-safe. Throws an Error that names the line.
MarkedText render_program(const Program& program, std::span<const Variable> variables,
                          std::span<const std::string_view> trusted);

}  // namespace estafet::jinja
