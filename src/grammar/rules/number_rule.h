#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "grammar/rules/rule.h"

namespace estafet::grammar {

// A decimal number, exactly: in units of the 18th place after the point.
__extension__ using Units = __int128;

// The numbers that a schema allows.
class NumberSet {
 public:
  void raise_minimum(const Json& bound, bool exclusive);
  void lower_maximum(const Json& bound, bool exclusive);
  // Both throw kUnsupported for a divisor that has more than 18 places, or more than 19 digits before them.
  void keep_multiples_of(const Json& divisor);
  void drop_multiples_of(const Json& divisor);
  void drop(const Json& number);

  bool holds(const Json& number) const;
  bool is_empty() const { return !has_any(lowest_, highest_, {}); }

 private:
  friend class NumberRule;

  static constexpr Units kOne = 1'000'000'000'000'000'000;
  static constexpr Units kLargest = (kOne * kOne * 10) - 1;

  bool holds(Units number) const;
  // Whether it has a number between these two that `barred`, which is in order, does not.
  bool has_any(Units first, Units last, const std::vector<Units>& barred) const;

  Units lowest_ = -kLargest;
  Units highest_ = kLargest;
  // The same bounds, for numbers that are too large or too fine for units.
  double lowest_double_ = std::numeric_limits<double>::lowest();
  double highest_double_ = std::numeric_limits<double>::max();
  Units step_ = 1;
  std::vector<Units> dropped_steps_;
  std::vector<Units> dropped_;  // in order
};

// A JSON number with at most 19 digits before the point and 18 after it. Whole numbers have neither point nor exponent.
class NumberRule final : public Leaf {
 public:
  explicit NumberRule(NumberSet numbers) : numbers_(std::move(numbers)) {}

  void start(Run& run, const Next& next, const Barred& barred) const override;
  void take(Run& run, const Path& path, uint8_t byte) const override;

 private:
  struct Digits;

  int64_t count_values() const override;
  bool may_go_on(const Digits& digits, const std::vector<Units>& barred) const;
  bool may_end(const Digits& digits, const std::vector<Units>& barred) const;
  bool is_whole() const { return numbers_.step_ % NumberSet::kOne == 0; }

  NumberSet numbers_;
};

}  // namespace estafet::grammar
