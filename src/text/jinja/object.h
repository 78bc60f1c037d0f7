#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace estafet::jinja {

class Sandbox;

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

// A value with identity or state. The Sandbox owns it.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(Sandbox& /*sandbox*/, std::string_view /*name*/) { return std::nullopt; }
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& /*arguments*/) { Value::object(this).fail_expected("a function"); }
};

// A built-in function, a bound method or a macro.
class Function final : public Object {
 public:
  using Body = std::function<Value(const Arguments&)>;

  explicit Function(Body body) : body_(std::move(body)) {}

  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  Body body_;
};

// What map, select and their like return. As in Python, it is always true, has no length and is read only once.
class Generator final : public Object {
 public:
  explicit Generator(const Items& items) : rest_(items) {}

  std::string_view type_name() const override { return "generator"; }
  Items take(size_t most);

 private:
  Items rest_;
};

// The one thing that a template can change.
class Namespace final : public Object {
 public:
  std::string_view type_name() const override { return "Namespace"; }
  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override;
  void assign(Sandbox& sandbox, const Value& name, const Value& value);
  const std::vector<Member>& members() const { return members_; }

 private:
  std::vector<Member> members_;
};

// The object in `value` if it is a T, or null.
template <typename T>
T* object_as(const Value& value) {
  return dynamic_cast<T*>(value.as_object());
}

Value make_function(Sandbox& sandbox, Function::Body body);
Value make_generator(Sandbox& sandbox, const Items& items);

}  // namespace estafet::jinja
