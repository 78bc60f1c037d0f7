#include "text/jinja/object.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/sandbox.h"

namespace estafet::jinja {

const Value& Argument::required() const {
  if (!value) fail(ErrorKind::kInvalid, "the argument '{}' is missing", name);
  return *value;
}

Arguments Arguments::after(size_t count) const {
  if (positional.size() < count) fail(ErrorKind::kInvalid, "an argument is missing");
  return {{positional.begin() + static_cast<ptrdiff_t>(count), positional.end()}, named};
}

void Arguments::fill(std::span<Argument> parameters) const {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::kInvalid, "expected at most {} arguments, not {}", parameters.size(), positional.size());
  }
  for (size_t index = 0; index < positional.size(); ++index) parameters[index].value = positional[index];
  for (const auto& [key, value] : named) {
    const auto parameter = std::ranges::find(parameters, key.as_string(), &Argument::name);
    if (parameter == parameters.end() || parameter->value) {
      fail(ErrorKind::kInvalid, "unexpected argument '{:.100}'", key.as_string());
    }
    parameter->value = value;
  }
}

Items Generator::take(size_t most) {
  const size_t count = std::min(most, rest_.size());
  const Items taken = rest_.slice(0, 1, count);
  rest_ = rest_.slice(static_cast<int64_t>(count), 1, rest_.size() - count);
  return taken;
}

std::optional<Value> Namespace::attribute(Sandbox& sandbox, std::string_view name) {
  return find_member(sandbox, members_, Value::string(name));
}

void Namespace::assign(Sandbox& sandbox, const Value& name, const Value& value) {
  if (name.as_string().starts_with('_')) fail(ErrorKind::kInvalid, "a namespace's attribute cannot start with '_'");
  const size_t size_before = members_.size();
  set_member(sandbox, members_, name, value);
  sandbox.use_memory((members_.size() - size_before) * sizeof(Member));
}

Value make_function(Sandbox& sandbox, Function::Body body) {
  return Value::object(sandbox.make<Function>(std::move(body)));
}

Value make_generator(Sandbox& sandbox, const Items& items) { return Value::object(sandbox.make<Generator>(items)); }

}  // namespace estafet::jinja
