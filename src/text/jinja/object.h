#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

class Sandbox;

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
