#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/object.h"
#include "text/jinja/sandbox.h"

namespace estafet::jinja {

// The `loop` variable. As in Jinja, a loop's condition is tested as late as possible, so it sees what the body did.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value& item)>;

  // `condition` may be empty, and `recurse` is empty unless the loop is recursive.
  Loop(Sandbox& sandbox, const Items& source, int depth, Condition condition, Function::Body recurse);

  // Moves to the next item, if there is one.
  std::optional<Value> advance();

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  std::optional<Value> item_at(size_t index);
  int64_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Sandbox& sandbox_;
  Items source_;
  int depth_;
  Condition condition_;
  Function::Body recurse_;
  // Of the first `tested_` items of the source, those that met the condition.
  std::vector<Value> accepted_;
  size_t tested_ = 0;
  // Counted from one.
  size_t turn_ = 0;
  Value last_changed_;
};

}  // namespace estafet::jinja
