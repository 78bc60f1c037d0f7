#include "text/jinja/methods.h"

#include <vector>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtin.h"
#include "text/jinja/operators.h"
#include "text/jinja/string_methods.h"

namespace estafet::jinja {
namespace {

Value dict_get(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  return find_member(sandbox, self.as_dict(), key.required()).value_or(fallback.value_or(Value::none()));
}

template <Flavor kView>
Value dict_view(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (kView == Flavor::kItems) return Value::sequence(pairs_of(sandbox, self), kView);
  std::vector<Value> values;
  for (const auto& [key, value] : self.as_dict()) values.push_back(kView == Flavor::kKeys ? key : value);
  return Value::sequence(sandbox.items(values), kView);
}

Value container_copy(Sandbox& /*sandbox*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value list_index(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  const Items items = self.as_items();
  for (size_t index = 0; index < items.size(); ++index) {
    if (equal(sandbox, items[index], wanted)) return Value::integer(static_cast<int64_t>(index));
  }
  fail(ErrorKind::kInvalid, "the value is not in the list");
}

Value list_count(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  int64_t count = 0;
  for (const Value item : self.as_items()) count += equal(sandbox, item, wanted) ? 1 : 0;
  return Value::integer(count);
}

// In these two tables, null marks a method that would change its owner.
const BuiltinTable& dict_methods() {
  static const BuiltinTable table{
      {"clear", nullptr},
      {"copy", container_copy},
      {"get", dict_get},
      {"items", dict_view<Flavor::kItems>},
      {"keys", dict_view<Flavor::kKeys>},
      {"pop", nullptr},
      {"popitem", nullptr},
      {"setdefault", nullptr},
      {"update", nullptr},
      {"values", dict_view<Flavor::kValues>},
  };
  return table;
}

const BuiltinTable& list_methods() {
  static const BuiltinTable table{
      {"append", nullptr}, {"clear", nullptr},    {"copy", container_copy}, {"count", list_count},
      {"extend", nullptr}, {"index", list_index}, {"insert", nullptr},      {"pop", nullptr},
      {"remove", nullptr}, {"reverse", nullptr},  {"sort", nullptr},
  };
  return table;
}

const BuiltinTable* methods_of(const Value& owner) {
  if (owner.is(Type::kString)) return &string_methods();
  if (owner.is(Type::kDict)) return &dict_methods();
  return owner.is(Type::kSequence) ? &list_methods() : nullptr;
}

}  // namespace

std::optional<Value> find_method(Sandbox& sandbox, const Value& owner, std::string_view name) {
  const BuiltinTable* methods = methods_of(owner);
  if (methods == nullptr || !methods->contains(name)) return std::nullopt;
  const Builtin method = methods->at(name);
  if (method == nullptr) return Value::undefined(name, Flavor::kUnsafe);
  return make_function(sandbox,
                       [&sandbox, method, owner](const Arguments& call) { return method(sandbox, owner, call); });
}

}  // namespace estafet::jinja
