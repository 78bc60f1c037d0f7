#include "text/jinja/value.h"

#include <bit>
#include <limits>

#include "base/error.h"
#include "text/jinja/object.h"

namespace estafet::jinja {

Value Value::undefined(std::string_view name, Flavor flavor) {
  Value result = string(name, flavor);
  result.type_ = Type::kUndefined;
  return result;
}

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::kBool;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Type::kInteger, Flavor::kPlain, 0);
  result.integer_ = value;
  return result;
}

Value Value::unsigned_integer(uint64_t value) {
  Value result = integer(static_cast<int64_t>(value));
  if (value > static_cast<uint64_t>(std::numeric_limits<int64_t>::max())) {
    result.type_ = Type::kFloat;
    result.flavor_ = Flavor::kUnsigned;
  }
  return result;
}

Value Value::real(double value) {
  Value result(Type::kFloat, Flavor::kPlain, 0);
  result.integer_ = std::bit_cast<int64_t>(value);
  return result;
}

Value Value::string(std::string_view text, Flavor flavor) {
  Value result(Type::kString, flavor, text.size());
  result.text_ = text.empty() ? "" : text.data();
  return result;
}

Value Value::sequence(const Items& items, Flavor flavor) {
  Value result(Type::kSequence, flavor, items.size_);
  result.items_ = items.array_;
  result.integer_ = items.start_;
  result.stride_ = items.stride_;
  return result;
}

Value Value::dict(std::span<const Member> members) {
  Value result(Type::kDict, Flavor::kPlain, members.size());
  result.members_ = members.data();
  return result;
}

Value Value::object(Object* object) {
  Value result(Type::kObject, Flavor::kPlain, 0);
  result.object_ = object;
  return result;
}

bool Value::is_dict_view() const {
  return flavor_ == Flavor::kKeys || flavor_ == Flavor::kValues || flavor_ == Flavor::kItems;
}

bool Value::truthy() const {
  if (is(Type::kUndefined)) return false;
  if (is_number()) return as_real() != 0;
  return is(Type::kObject) || size_ != 0;
}

std::string_view Value::type_name() const {
  if (flavor_ == Flavor::kTuple) return "tuple";
  if (flavor_ == Flavor::kRange) return "range";
  if (flavor_ == Flavor::kKeys) return "dict_keys";
  if (flavor_ == Flavor::kValues) return "dict_values";
  if (flavor_ == Flavor::kItems) return "dict_items";
  switch (type_) {
    case Type::kUndefined:
      return "Undefined";
    case Type::kNone:
      return "NoneType";
    case Type::kBool:
      return "bool";
    case Type::kInteger:
      return "int";
    case Type::kFloat:
      return "float";
    case Type::kString:
      return "str";
    case Type::kSequence:
      return "list";
    case Type::kDict:
      return "dict";
    case Type::kObject:
      break;
  }
  return object_->type_name();
}

int64_t Value::as_integer() const {
  if (!is_integral()) fail_expected("an integer");
  return integer_;
}

double Value::as_real() const {
  if (is_integral()) return static_cast<double>(integer_);
  if (!is(Type::kFloat)) fail_expected("a number");
  return flavor_ == Flavor::kUnsigned ? static_cast<double>(unsigned_bits()) : std::bit_cast<double>(integer_);
}

std::string_view Value::as_string() const {
  if (!is(Type::kString)) fail_expected("a string");
  return {text_, size_};
}

Items Value::as_items() const {
  if (!is(Type::kSequence)) fail_expected("a list");
  return {items_, integer_, stride_, size_};
}

std::span<const Member> Value::as_dict() const {
  if (!is(Type::kDict)) fail_expected("a dict");
  return {members_, size_};
}

void Value::require_defined() const {
  if (!is(Type::kUndefined)) return;
  const std::string_view name(text_, size_);
  if (flavor_ == Flavor::kUnsafe) fail(ErrorKind::kInvalid, "'{}' is unsafe: lists and dicts cannot be changed", name);
  if (name.empty()) fail(ErrorKind::kInvalid, "a value is undefined");
  fail(ErrorKind::kInvalid, "'{:.100}' is undefined", name);
}

void Value::fail_expected(std::string_view expected) const {
  require_defined();
  fail(ErrorKind::kInvalid, "expected {}, not a value of type '{}'", expected, type_name());
}

Value Items::operator[](size_t index) const {
  const int64_t position = start_ + static_cast<int64_t>(index) * stride_;
  return array_ != nullptr ? array_[position] : Value::integer(position);
}

Items Items::slice(int64_t first, int64_t step, size_t count) const {
  if (count == 0) return {};
  return {array_, start_ + first * stride_, count == 1 ? 1 : stride_ * step, count};
}

std::span<const Value> Items::contiguous() const {
  if (array_ == nullptr || stride_ != 1) return {};
  return {array_ + start_, size_};
}

std::vector<Value> Items::to_vector() const {
  std::vector<Value> values;
  values.reserve(size_);
  for (const Value item : *this) values.push_back(item);
  return values;
}

}  // namespace estafet::jinja
