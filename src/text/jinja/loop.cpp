#include "text/jinja/loop.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/operators.h"

namespace estafet::jinja {

Loop::Loop(Sandbox& sandbox, const Items& source, int depth, Condition condition, Function::Body recurse)
    : sandbox_(sandbox),
      source_(source),
      depth_(depth),
      condition_(std::move(condition)),
      recurse_(std::move(recurse)) {}

std::optional<Value> Loop::item_at(size_t index) {
  if (!condition_) return index < source_.size() ? std::optional(source_[index]) : std::nullopt;
  while (accepted_.size() <= index && tested_ < source_.size()) {
    const Value item = source_[tested_++];
    if (condition_(item)) sandbox_.push(accepted_, item);
  }
  return index < accepted_.size() ? std::optional(accepted_[index]) : std::nullopt;
}

int64_t Loop::length() {
  if (!condition_) return std::ssize(source_);
  item_at(source_.size());
  return std::ssize(accepted_);
}

std::optional<Value> Loop::advance() {
  const auto item = item_at(turn_);
  if (item) ++turn_;
  return item;
}

std::optional<Value> Loop::attribute(Sandbox& sandbox, std::string_view name) {
  const auto index = static_cast<int64_t>(turn_);
  if (name == "index0") return Value::integer(index - 1);
  if (name == "index") return Value::integer(index);
  if (name == "first") return Value::boolean(index == 1);
  if (name == "last") return Value::boolean(!item_at(turn_));
  if (name == "length") return Value::integer(length());
  if (name == "revindex0") return Value::integer(length() - index);
  if (name == "revindex") return Value::integer(length() - index + 1);
  if (name == "previtem") return index > 1 ? item_at(turn_ - 2) : std::nullopt;
  if (name == "nextitem") return item_at(turn_);
  if (name == "depth0") return Value::integer(depth_);
  if (name == "depth") return Value::integer(depth_ + 1);
  if (name == "cycle") return make_function(sandbox, [this](const Arguments& given) { return cycle(given); });
  if (name == "changed") return make_function(sandbox, [this](const Arguments& given) { return changed(given); });
  return std::nullopt;
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) fail(ErrorKind::kInvalid, "loop.cycle needs at least one item");
  return arguments.positional[(turn_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  const Value current = sandbox_.tuple(arguments.positional);
  return Value::boolean(!equal(sandbox_, std::exchange(last_changed_, current), current));
}

Value Loop::call(const Arguments& arguments) {
  if (!recurse_) fail(ErrorKind::kInvalid, "only a loop that is marked 'recursive' can be called");
  return recurse_(arguments);
}

}  // namespace estafet::jinja
