#pragma once

#include <compare>
#include <cstdint>

#include "text/jinja/value.h"

namespace estafet::jinja {

class Sandbox;

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

// As in Python, but an integer that overflows 64 bits is an error.
Value apply_operator(Sandbox& sandbox, Operator operation, const Value& left, const Value& right);
Value negate(const Value& number);
// Drops the fraction.
int64_t truncate_to_integer(double number);

bool equal(Sandbox& sandbox, const Value& left, const Value& right);
// Throws for values that have no order.
std::partial_ordering compare(Sandbox& sandbox, const Value& left, const Value& right);
bool contains(Sandbox& sandbox, const Value& container, const Value& item);

}  // namespace estafet::jinja
