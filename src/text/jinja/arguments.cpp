#include "text/jinja/arguments.h"

#include <algorithm>

#include "base/error.h"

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

}  // namespace estafet::jinja
