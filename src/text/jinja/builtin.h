#pragma once

#include <string_view>
#include <unordered_map>

#include "text/jinja/arguments.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// A filter or a method: `self` is what it is applied to.
using Builtin = Value (*)(Sandbox& sandbox, const Value& self, const Arguments& arguments);
using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

// Null if there is none.
inline Builtin find_builtin(const BuiltinTable& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace estafet::jinja
