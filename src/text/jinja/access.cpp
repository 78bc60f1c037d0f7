#include "text/jinja/access.h"

#include <algorithm>
#include <limits>
#include <string>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

size_t position_of_key(Sandbox& sandbox, std::span<const Member> members, const Value& key) {
  size_t position = 0;
  while (position < members.size() && !equal(sandbox, members[position].key, key)) ++position;
  return position;
}

std::optional<Value> find_character(Sandbox& sandbox, std::string_view text, int64_t index) {
  std::string_view rest = text.substr(offset_of_character(sandbox, text, index));
  if (rest.empty()) return std::nullopt;
  if (index < 0 && rest.size() == text.size() && index < -character_count(sandbox, text)) return std::nullopt;
  return Value::string(rest.substr(0, offset_of_character(sandbox, rest, 1)));
}

std::optional<Value> find_item(Sandbox& sandbox, const Value& owner, const Value& key) {
  if (owner.is(Type::kDict)) return find_member(sandbox, owner.as_dict(), key);
  if (!key.is_integral()) return std::nullopt;
  const int64_t index = key.as_integer();
  if (owner.is(Type::kString)) return find_character(sandbox, owner.as_string(), index);
  if (!owner.is(Type::kSequence) || owner.is_dict_view()) return std::nullopt;
  const Items items = owner.as_items();
  const int64_t size = std::ssize(items);
  if (index < -size || index >= size) return std::nullopt;
  return items[static_cast<size_t>(index < 0 ? index + size : index)];
}

Items slice_items(const Items& items, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = std::ssize(items);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::kNone)) return fallback;
    const int64_t index = bound.as_integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t distance = resolve(stop, step > 0 ? highest : lowest) - first;
  if (distance == 0 || (distance > 0) != (step > 0)) return {};
  return items.slice(first, step, static_cast<size_t>((distance + (step > 0 ? -1 : 1)) / step + 1));
}

Value slice_string(Sandbox& sandbox, std::string_view text, const Value& start, const Value& stop, int64_t step) {
  if (step == 1) {
    const size_t first = start.is(Type::kNone) ? 0 : offset_of_character(sandbox, text, start.as_integer());
    const size_t end = stop.is(Type::kNone) ? text.size() : offset_of_character(sandbox, text, stop.as_integer());
    return Value::string(text.substr(first, std::max(first, end) - first));
  }
  std::string result;
  for (const Value character : slice_items(characters_of(sandbox, text), start, stop, step)) {
    result += character.as_string();
  }
  return sandbox.string(result);
}

}  // namespace

std::optional<Value> find_member(Sandbox& sandbox, std::span<const Member> members, const Value& key) {
  const size_t position = position_of_key(sandbox, members, key);
  if (position == members.size()) return std::nullopt;
  return members[position].value;
}

void set_member(Sandbox& sandbox, std::vector<Member>& members, const Value& key, const Value& value) {
  if (key.is(Type::kDict) || (key.is(Type::kSequence) && key.flavor() != Flavor::kTuple)) key.fail_expected("a key");
  const size_t position = position_of_key(sandbox, members, key);
  if (position == members.size()) members.push_back({key, value});
  members[position].value = value;
}

std::optional<Value> find_attribute(Sandbox& sandbox, const Value& owner, std::string_view name) {
  owner.require_defined();
  sandbox.scan(name.size());
  if (Object* object = owner.as_object()) return object->attribute(sandbox, name);
  const bool is_pair = owner.flavor() == Flavor::kTuple && owner.as_items().size() == 2;
  if (is_pair && (name == "grouper" || name == "list")) return owner.as_items()[name == "list" ? 1 : 0];  // of groupby
  return find_method(sandbox, owner, name);
}

Value get_attribute(Sandbox& sandbox, const Value& owner, std::string_view name) {
  if (const auto attribute = find_attribute(sandbox, owner, name)) return *attribute;
  return find_item(sandbox, owner, Value::string(name)).value_or(Value::undefined(name));
}

Value get_item(Sandbox& sandbox, const Value& owner, const Value& key) {
  owner.require_defined();
  if (const auto item = find_item(sandbox, owner, key)) return *item;
  if (!key.is(Type::kString)) return {};
  return find_attribute(sandbox, owner, key.as_string()).value_or(Value::undefined(key.as_string()));
}

Value get_slice(Sandbox& sandbox, const Value& owner, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Type::kNone) ? 1 : step.as_integer();
  if (stride == 0) fail(ErrorKind::kInvalid, "a slice's step cannot be zero");
  if (owner.is(Type::kString)) return slice_string(sandbox, owner.as_string(), start, stop, stride);
  if (owner.is_dict_view()) owner.fail_expected("a list");
  return Value::sequence(slice_items(owner.as_items(), start, stop, stride), owner.flavor());
}

bool is_iterable(const Value& value) {
  if (value.is(Type::kObject)) return object_as<Generator>(value) != nullptr;
  return !value.is(Type::kNone) && !value.is_number();
}

Items iterate(Sandbox& sandbox, const Value& value) {
  if (value.is(Type::kSequence)) return value.as_items();
  if (value.is(Type::kUndefined)) return {};
  if (value.is(Type::kString)) return characters_of(sandbox, value.as_string());
  if (auto* generator = object_as<Generator>(value)) return generator->take(std::numeric_limits<size_t>::max());
  if (!value.is(Type::kDict)) value.fail_expected("something to iterate over");
  std::vector<Value> keys;
  for (const Member& member : value.as_dict()) keys.push_back(member.key);
  return sandbox.items(keys);
}

Items pairs_of(Sandbox& sandbox, const Value& dict) {
  std::vector<Value> pairs;
  for (const auto& [key, value] : dict.as_dict()) pairs.push_back(sandbox.pair(key, value));
  return sandbox.items(pairs);
}

int64_t length_of(Sandbox& sandbox, const Value& value) {
  if (value.is(Type::kUndefined)) return 0;
  if (value.is(Type::kString)) return character_count(sandbox, value.as_string());
  if (value.is(Type::kDict)) return std::ssize(value.as_dict());
  if (!value.is(Type::kSequence)) value.fail_expected("something with a length");
  return std::ssize(value.as_items());
}

Value call(const Value& function, const Arguments& arguments) {
  if (!function.is(Type::kObject)) function.fail_expected("a function");
  return function.as_object()->call(arguments);
}

}  // namespace estafet::jinja
