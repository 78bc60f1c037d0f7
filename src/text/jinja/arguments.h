#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace estafet::jinja {

// One parameter of a built-in function, and what the call gave for it.
struct Argument {
  std::string_view name;
  std::optional<Value> value;

  // Throws if the call left it out.
  const Value& required() const;
  // Passed, and not None.
  bool given() const { return value && !value->is(Type::kNone); }
  bool truthy() const { return value && value->truthy(); }
  Value value_or(const Value& fallback) const { return value.value_or(fallback); }
  int64_t integer_or(int64_t fallback) const { return given() ? value->as_integer() : fallback; }
  std::string_view string_or(std::string_view fallback) const { return given() ? value->as_string() : fallback; }
};

struct Arguments {
  std::vector<Value> positional;
  // The keys are strings.
  std::vector<Member> named;

  // Matches the arguments to parameters as Python does, and throws if any is left over.
  template <typename... Names>
  std::array<Argument, sizeof...(Names)> bind(Names... names) const {
    std::array<Argument, sizeof...(Names)> parameters{Argument{names, std::nullopt}...};
    fill(parameters);
    return parameters;
  }

  void expect_none() const { fill({}); }
  // The value of a function's single, required parameter.
  Value only(std::string_view name) const { return bind(name)[0].required(); }
  // What is left after the first `count` positional arguments.
  Arguments after(size_t count) const;
  void fill(std::span<Argument> parameters) const;
};

}  // namespace estafet::jinja
