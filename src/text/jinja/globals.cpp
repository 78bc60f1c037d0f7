#include <ctime>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace estafet::jinja {
namespace {

Value global_range(Sandbox& /*sandbox*/, const Arguments& arguments) {
  // Far enough from 2^63 that no sum over a range overflows.
  constexpr int64_t kMaxBound = int64_t{1} << 60U;
  const auto [first, second, third] = arguments.bind("start", "stop", "step");
  const int64_t start = second.value ? first.required().as_integer() : 0;
  const int64_t stop = (second.value ? second : first).required().as_integer();
  const int64_t step = third.integer_or(1);
  if (step == 0) fail(ErrorKind::kInvalid, "a range's step cannot be zero");
  for (const int64_t bound : {start, stop, step}) {
    if (bound > kMaxBound || bound < -kMaxBound) {
      fail(ErrorKind::kTooLarge, "a range's bound is past the limit of 2^60");
    }
  }
  const bool is_empty = step > 0 ? stop <= start : stop >= start;
  const int64_t count = is_empty ? 0 : (stop - start + (step > 0 ? -1 : 1)) / step + 1;
  if (count > kMaxRangeItems) fail(ErrorKind::kTooLarge, "a range is past the limit of {} items", kMaxRangeItems);
  return Value::sequence(Items(nullptr, start, step, static_cast<size_t>(count)), Flavor::kRange);
}

Value global_dict(Sandbox& sandbox, const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail(ErrorKind::kInvalid, "expected at most one positional argument");
  std::vector<Member> members;
  for (const Value& source : arguments.positional) {
    for (const Value entry : source.is(Type::kDict) ? pairs_of(sandbox, source) : iterate(sandbox, source)) {
      const Items pair = iterate(sandbox, entry);
      if (pair.size() != 2) entry.fail_expected("a key and a value");
      set_member(sandbox, members, pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) set_member(sandbox, members, key, value);
  return sandbox.dict(members);
}

Value global_namespace(Sandbox& sandbox, const Arguments& arguments) {
  auto* space = sandbox.make<Namespace>();
  for (const auto& [name, value] : global_dict(sandbox, arguments).as_dict()) space->assign(sandbox, name, value);
  return Value::object(space);
}

Value global_joiner(Sandbox& sandbox, const Arguments& arguments) {
  const Value separator = arguments.bind("sep")[0].value_or(Value::string(", "));
  return make_function(sandbox, [separator, next = Value::string("")](const Arguments&) mutable {
    return std::exchange(next, separator);
  });
}

class Cycler final : public Object {
 public:
  explicit Cycler(const Items& items) : items_(items) {}

  std::string_view type_name() const override { return "Cycler"; }

  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override {
    if (name == "current") return items_[position_];
    if (name != "next") return std::nullopt;
    return make_function(sandbox, [this](const Arguments&) {
      return items_[std::exchange(position_, (position_ + 1) % items_.size())];
    });
  }

 private:
  Items items_;
  size_t position_ = 0;
};

Value global_cycler(Sandbox& sandbox, const Arguments& arguments) {
  if (arguments.positional.empty()) fail(ErrorKind::kInvalid, "a cycler needs at least one item");
  return Value::object(sandbox.make<Cycler>(sandbox.items(arguments.positional)));
}

Value global_raise_exception(Sandbox& sandbox, const Arguments& arguments) {
  fail(ErrorKind::kInvalid, "{:.2000}", to_text(sandbox, arguments.only("message")));
}

Value global_strftime_now(Sandbox& sandbox, const Arguments& arguments) {
  constexpr size_t kMaxDateBytes = 1024;
  // The leading space tells an empty result from one that does not fit.
  const std::string pattern = " " + std::string(arguments.only("format").as_string());
  sandbox.step(kMaxDateBytes + pattern.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string text(kMaxDateBytes, '\0');
  text.resize(std::strftime(text.data(), text.size(), pattern.c_str(), &local));
  if (text.empty()) fail(ErrorKind::kTooLarge, "a date is longer than the limit of {} bytes", kMaxDateBytes);
  return sandbox.string(std::string_view(text).substr(1));
}

}  // namespace

std::optional<Value> find_global(Sandbox& sandbox, std::string_view name) {
  static const std::unordered_map<std::string_view, Value (*)(Sandbox&, const Arguments&)> table{
      {"cycler", global_cycler},
      {"dict", global_dict},
      {"joiner", global_joiner},
      {"namespace", global_namespace},
      {"raise_exception", global_raise_exception},
      {"range", global_range},
      {"strftime_now", global_strftime_now},
  };
  const auto found = table.find(name);
  if (found == table.end()) return std::nullopt;
  return make_function(sandbox,
                       [&sandbox, body = found->second](const Arguments& call) { return body(sandbox, call); });
}

}  // namespace estafet::jinja
