#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/print.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail(ErrorKind::kInvalid, "cannot {} values of types '{}' and '{}'", verb, left.type_name(), right.type_name());
}

void check_overflow(bool overflowed) {
  if (overflowed) fail(ErrorKind::kTooLarge, "an integer is past the limit of 64 bits");
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t integer_arithmetic(Operator operation, int64_t left, int64_t right) {
  int64_t result = 0;
  if (operation == Operator::kAdd) {
    check_overflow(__builtin_add_overflow(left, right, &result));
  } else if (operation == Operator::kSubtract) {
    check_overflow(__builtin_sub_overflow(left, right, &result));
  } else if (operation == Operator::kMultiply) {
    check_overflow(__builtin_mul_overflow(left, right, &result));
  } else if (operation == Operator::kPower) {
    result = integer_power(left, right);
  } else if (right == -1) {
    // Dividing the lowest integer by -1 would trap.
    if (operation == Operator::kFloorDivide) check_overflow(__builtin_sub_overflow(0, left, &result));
  } else {
    const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
    result = operation == Operator::kModulo ? left % right + borrow * right : left / right - borrow;
  }
  return result;
}

double real_arithmetic(Operator operation, double left, double right) {
  if (operation == Operator::kAdd) return left + right;
  if (operation == Operator::kSubtract) return left - right;
  if (operation == Operator::kMultiply) return left * right;
  if (operation == Operator::kDivide) return left / right;
  if (operation == Operator::kPower) return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return operation == Operator::kModulo ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) fail_operands("calculate with", left, right);
  const bool divides =
      operation == Operator::kDivide || operation == Operator::kFloorDivide || operation == Operator::kModulo;
  const bool inverts = operation == Operator::kPower && right.as_real() < 0;
  if ((divides && !right.truthy()) || (inverts && !left.truthy())) fail(ErrorKind::kInvalid, "division by zero");
  if (left.is_integral() && right.is_integral() && operation != Operator::kDivide && !inverts) {
    return Value::integer(integer_arithmetic(operation, left.as_integer(), right.as_integer()));
  }
  return Value::real(real_arithmetic(operation, left.as_real(), right.as_real()));
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Type::kSequence) && (value.flavor() == Flavor::kPlain || value.flavor() == Flavor::kTuple);
}

bool are_like_sequences(const Value& left, const Value& right) {
  return is_list_or_tuple(left) && is_list_or_tuple(right) && left.flavor() == right.flavor();
}

Value add_values(Sandbox& sandbox, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return arithmetic(Operator::kAdd, left, right);
  if (are_like_sequences(left, right)) {
    return Value::sequence(sandbox.concatenate(left.as_items(), right.as_items()), left.flavor());
  }
  if (!left.is(Type::kString) || !right.is(Type::kString)) fail_operands("add", left, right);
  if (left.flavor() != Flavor::kMarkup && right.flavor() != Flavor::kMarkup) {
    return Value::string(sandbox.concatenate(left.as_string(), right.as_string()));
  }
  const std::string_view head = escape_html(sandbox, left).as_string();
  return Value::string(sandbox.concatenate(head, escape_html(sandbox, right).as_string()), Flavor::kMarkup);
}

Value repeat_value(Sandbox& sandbox, const Value& value, const Value& times) {
  if (value.is(Type::kString)) {
    std::string text;
    sandbox.append_repeated(text, value.as_string(), times.as_integer());
    return sandbox.trust_like(sandbox.string(text, value.flavor()), value.as_string());
  }
  if (!is_list_or_tuple(value)) fail_operands("multiply", value, times);
  std::vector<Value> values;
  for (int64_t left = times.as_integer(); left > 0 && value.truthy(); --left) {
    for (const Value item : value.as_items()) sandbox.push(values, item);
  }
  return Value::sequence(sandbox.items(values), value.flavor());
}

size_t first_difference(Sandbox& sandbox, const Items& left, const Items& right) {
  const Sandbox::Level level(sandbox);
  size_t index = 0;
  while (index < std::min(left.size(), right.size()) && equal(sandbox, left[index], right[index])) ++index;
  return index;
}

bool equal_dicts(Sandbox& sandbox, std::span<const Member> left, std::span<const Member> right) {
  const Sandbox::Level level(sandbox);
  if (left.size() != right.size()) return false;
  for (const auto& [key, value] : left) {
    const auto other = find_member(sandbox, right, key);
    if (!other || !equal(sandbox, value, *other)) return false;
  }
  return true;
}

}  // namespace

Value apply_operator(Sandbox& sandbox, Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::kAdd:
      return add_values(sandbox, left, right);
    case Operator::kMultiply:
      if (left.is_number() && right.is_number()) return arithmetic(operation, left, right);
      return left.is_number() ? repeat_value(sandbox, right, left) : repeat_value(sandbox, left, right);
    case Operator::kModulo:
      if (left.is(Type::kString)) return format_percent(sandbox, left.as_string(), right);
      return arithmetic(operation, left, right);
    case Operator::kConcatenate:
      return Value::string(sandbox.concatenate(to_text(sandbox, left), to_text(sandbox, right)));
    case Operator::kEqual:
    case Operator::kNotEqual:
      return Value::boolean(equal(sandbox, left, right) == (operation == Operator::kEqual));
    case Operator::kLess:
      return Value::boolean(std::is_lt(compare(sandbox, left, right)));
    case Operator::kLessEqual:
      return Value::boolean(std::is_lteq(compare(sandbox, left, right)));
    case Operator::kGreater:
      return Value::boolean(std::is_gt(compare(sandbox, left, right)));
    case Operator::kGreaterEqual:
      return Value::boolean(std::is_gteq(compare(sandbox, left, right)));
    case Operator::kIn:
    case Operator::kNotIn:
      return Value::boolean(contains(sandbox, right, left) == (operation == Operator::kIn));
    default:
      return arithmetic(operation, left, right);
  }
}

Value negate(const Value& number) {
  if (number.is_integral()) return Value::integer(integer_arithmetic(Operator::kSubtract, 0, number.as_integer()));
  return Value::real(-number.as_real());
}

int64_t truncate_to_integer(double number) {
  check_overflow(std::isnan(number) || std::abs(number) >= 0x1p63);
  return static_cast<int64_t>(number);
}

bool equal(Sandbox& sandbox, const Value& left, const Value& right) {
  sandbox.step();
  if (left.is_number() && right.is_number()) return std::is_eq(compare(sandbox, left, right));
  if (left.type() != right.type()) return false;
  switch (left.type()) {
    case Type::kString:
      if (left.as_string().size() != right.as_string().size()) return false;
      sandbox.step(left.as_string().size() / kBytesPerStep);
      return left.as_string() == right.as_string();
    case Type::kSequence:
      return left.flavor() == right.flavor() && left.as_items().size() == right.as_items().size() &&
             first_difference(sandbox, left.as_items(), right.as_items()) == left.as_items().size();
    case Type::kDict:
      return equal_dicts(sandbox, left.as_dict(), right.as_dict());
    default:
      return left.as_object() == right.as_object();
  }
}

std::partial_ordering compare(Sandbox& sandbox, const Value& left, const Value& right) {
  const Sandbox::Level level(sandbox);
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(Type::kString) && right.is(Type::kString)) {
    sandbox.scan(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() <=> right.as_string();
  }
  if (!are_like_sequences(left, right)) fail_operands("order", left, right);
  const Items first = left.as_items();
  const Items second = right.as_items();
  const size_t index = first_difference(sandbox, first, second);
  if (index == std::min(first.size(), second.size())) return first.size() <=> second.size();
  return compare(sandbox, first[index], second[index]);
}

bool contains(Sandbox& sandbox, const Value& container, const Value& item) {
  if (container.is(Type::kString)) {
    return find_first(sandbox, container.as_string(), item.as_string()) != std::string_view::npos;
  }
  if (container.is(Type::kDict)) return find_member(sandbox, container.as_dict(), item).has_value();
  for (const Value candidate : iterate(sandbox, container)) {
    if (equal(sandbox, candidate, item)) return true;
  }
  return false;
}

}  // namespace estafet::jinja
