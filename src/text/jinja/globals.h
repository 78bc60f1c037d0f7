#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// The functions that every template can call: Jinja's own, and those that transformers adds.
std::optional<Value> find_global(Sandbox& sandbox, std::string_view name);

}  // namespace estafet::jinja
