#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "text/jinja/object.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

// The functions, filters, tests and methods that a template can use.
namespace estafet::jinja {

// A filter or a method: `self` is what it is applied to.
using Builtin = Value (*)(Sandbox& sandbox, const Value& self, const Arguments& arguments);
using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

// Null if there is none.
inline Builtin find_builtin(const BuiltinTable& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

// The functions that every template can call: Jinja's own, and those that transformers adds.
std::optional<Value> find_global(Sandbox& sandbox, std::string_view name);

// `value | name(arguments)`.
Value apply_filter(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments);

// The filters that iterate over their input.
const BuiltinTable& sequence_filters();

// `value is name(arguments)`.
bool apply_test(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments);

// A method of a string, a list or a dict, bound to it. One that would change its owner is undefined.
std::optional<Value> find_method(Sandbox& sandbox, const Value& owner, std::string_view name);

}  // namespace estafet::jinja
