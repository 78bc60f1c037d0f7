#include "grammar/rules/number_rule.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/json.h"

namespace estafet::grammar {
namespace {

constexpr int kPlaces = 18;
constexpr int kWholeDigits = 19;
constexpr int kLargestExponent = 324;

constexpr Units power_of_ten(int exponent) {
  Units power = 1;
  while (exponent-- > 0) power *= 10;
  return power;
}

constexpr Units kPastUnits = power_of_ten(kPlaces + kWholeDigits);

// The units next to a number. The two are equal only if it is exactly that many.
struct Neighbours {
  Units below;
  Units above;

  bool is_exact() const { return below == above; }
};

Neighbours neighbours_of(bool negative, Units digits, int exponent) {
  Neighbours magnitude{digits, digits};
  for (exponent += kPlaces; exponent > 0 && magnitude.below < kPastUnits && digits != 0; --exponent) {
    magnitude.above = magnitude.below *= 10;
  }
  for (; exponent < 0 && magnitude.above > (magnitude.below == 0 ? 1 : 0); ++exponent) {
    magnitude = {magnitude.below / 10, (magnitude.above + 9) / 10};
  }
  if (magnitude.below >= kPastUnits) magnitude = {kPastUnits, kPastUnits + 1};
  return negative ? Neighbours{-magnitude.above, -magnitude.below} : magnitude;
}

// A fraction counts as the shortest decimal that reads as it, which is what the schema's author wrote.
Neighbours neighbours_of(const Json& number) {
  const std::string text = number.is_number_float() ? fmt::format("{}", number.get<double>()) : dump_json(number);
  const size_t end = std::min(text.find('e'), text.size());
  const size_t point = text.find('.');
  Units digits = 0;
  for (const char byte : text.substr(0, end)) {
    if (byte >= '0' && byte <= '9') digits = (digits * 10) + (byte - '0');
  }
  const int places = point == std::string::npos ? 0 : static_cast<int>(end - point - 1);
  return neighbours_of(text.starts_with('-'), digits,
                       (end < text.size() ? std::stoi(text.substr(end + 1)) : 0) - places);
}

Units step_of(const Json& divisor) {
  const Neighbours step = neighbours_of(divisor);
  if (!step.is_exact() || step.below <= 0) {
    fail(ErrorKind::kUnsupported, "'multipleOf' is not supported as {}", dump_json(divisor));
  }
  return step.below;
}

Units multiple_from(Units number, Units step) {
  const Units remainder = number % step;
  return number - remainder + (remainder > 0 ? step : 0);
}

void insert_in_order(std::vector<Units>& numbers, const Json& number) {
  if (const Neighbours units = neighbours_of(number); units.is_exact()) {
    numbers.insert(std::ranges::lower_bound(numbers, units.below), units.below);
  }
}

}  // namespace

// A reader rounds a fraction to a double, so the nearest fraction past a bound is the next double.
void NumberSet::raise_minimum(const Json& bound, bool exclusive) {
  const double next = std::min(std::nextafter(bound.get<double>(), HUGE_VAL), std::numeric_limits<double>::max());
  lowest_double_ = std::max(lowest_double_, exclusive ? next : bound.get<double>());
  const Neighbours units = neighbours_of(bound);
  const Units past = std::min(neighbours_of(next).above, multiple_from(units.below + 1, kOne));
  lowest_ = std::max(lowest_, exclusive ? past : units.above);
}

void NumberSet::lower_maximum(const Json& bound, bool exclusive) {
  const double next = std::max(std::nextafter(bound.get<double>(), -HUGE_VAL), std::numeric_limits<double>::lowest());
  highest_double_ = std::min(highest_double_, exclusive ? next : bound.get<double>());
  const Neighbours units = neighbours_of(bound);
  const Units past = std::max(neighbours_of(next).below, -multiple_from(1 - units.above, kOne));
  highest_ = std::min(highest_, exclusive ? past : units.below);
}

void NumberSet::keep_multiples_of(const Json& divisor) {
  const Units step = step_of(divisor);
  Units common = step_;
  for (Units other = step; other != 0;) common = std::exchange(other, common % other);
  // Only 0 is then a multiple within range.
  step_ = step_ / common > kLargest / step ? kPastUnits : step_ / common * step;
}

void NumberSet::drop_multiples_of(const Json& divisor) { dropped_steps_.push_back(step_of(divisor)); }

void NumberSet::drop(const Json& number) { insert_in_order(dropped_, number); }

bool NumberSet::holds(const Json& number) const {
  if (const Neighbours units = neighbours_of(number); units.is_exact()) return holds(units.below);
  const auto value = number.get<double>();
  const bool is_large = std::abs(value) > 1;
  const auto divides = [&](Units step) { return is_large && kOne % step == 0; };
  return lowest_double_ <= value && value <= highest_double_ && (step_ == 1 || divides(step_)) &&
         (!is_large || dropped_steps_.empty());
}

bool NumberSet::holds(Units number) const {
  return lowest_ <= number && number <= highest_ && number % step_ == 0 &&
         !std::ranges::binary_search(dropped_, number) &&
         std::ranges::none_of(dropped_steps_, [&](Units step) { return number % step == 0; });
}

bool NumberSet::has_any(Units first, Units last, const std::vector<Units>& barred) const {
  constexpr size_t kSpareTries = 64;
  last = std::min(last, highest_);
  Units number = multiple_from(std::max(first, lowest_), step_);
  const size_t skipped = barred.size() + dropped_.size();
  for (size_t tries = (2 * skipped) + kSpareTries; tries > 0 && number <= last; --tries, number += step_) {
    if (holds(number) && !std::ranges::binary_search(barred, number)) return true;
  }
  return false;
}

// The start of a number's text.
struct NumberRule::Digits {
  bool negative = false;
  Units digits = 0;
  int whole = 0;    // digits before the point
  int places = -1;  // after it, once it has come
  bool has_exponent = false;
  char exponent_sign = 0;
  int exponent = 0;
  int exponent_digits = 0;

  bool add(char byte) {
    const bool is_digit = byte >= '0' && byte <= '9';
    if (has_exponent && is_digit) {
      exponent = (exponent * 10) + (byte - '0');
      return ++exponent_digits <= 3;
    }
    if (has_exponent) {
      return (byte == '+' || byte == '-') && exponent_digits == 0 && std::exchange(exponent_sign, byte) == 0;
    }
    if (byte == '-') return whole == 0 && !std::exchange(negative, true);
    if (byte == '.') return whole > 0 && std::exchange(places, 0) < 0;
    if (!is_digit) return has_exponent = (byte == 'e' || byte == 'E') && whole > 0 && places != 0;
    const bool follows_leading_zero = places < 0 && whole > 0 && digits == 0;
    ++(places < 0 ? whole : places);
    if (follows_leading_zero || whole > kWholeDigits || places > kPlaces) return false;
    digits = (digits * 10) + (byte - '0');
    return true;
  }

  int scale() const { return (exponent_sign == '-' ? -exponent : exponent) - std::max(places, 0); }
  double as_double() const {
    return std::strtod(fmt::format("{}{}e{}", negative ? "-" : "", digits, scale()).c_str(), nullptr);
  }
};

void NumberRule::start(Run& run, const Next& next, const Barred& barred) const {
  std::shared_ptr<std::vector<Units>> numbers;
  if (barred) {
    numbers = std::make_shared<std::vector<Units>>();
    for (const Value& value : *barred) {
      if (value->is_number()) insert_in_order(*numbers, *value);
    }
  }
  run.wait({.leaf = this, .next = next, .context = std::move(numbers), .start = run.position()});
}

void NumberRule::take(Run& run, const Path& path, uint8_t byte) const {
  if ((byte < '0' || byte > '9') &&
      std::string_view(is_whole() ? "-" : "-+.eE").find(static_cast<char>(byte)) == std::string_view::npos) {
    return;
  }
  const std::string_view text = run.text_since(path.start);
  Digits digits;
  if (!std::ranges::all_of(text, [&](char next) { return digits.add(next); })) return;
  static const std::vector<Units> kNone;
  const auto* barred = static_cast<const std::vector<Units>*>(path.context.get());
  // Distinct numbers have to stay distinct as doubles.
  constexpr Units kMostExactDigits = power_of_ten(15);
  if (barred != nullptr && (digits.has_exponent || (digits.places > 0 && digits.digits >= kMostExactDigits))) return;
  if (!may_go_on(digits, barred != nullptr ? *barred : kNone)) return;
  run.wait(path);
  if (!may_end(digits, barred != nullptr ? *barred : kNone)) return;
  run.finish(path.next, {.value = barred != nullptr ? std::make_shared<const Json>(Json::parse(text)) : nullptr});
}

// Before an exponent, the digits have to fit without one. Otherwise any digits would do, and a wrong one would be
// made good by an exponent that the model never meant.
bool NumberRule::may_go_on(const Digits& digits, const std::vector<Units>& barred) const {
  if (digits.has_exponent) {
    if (digits.exponent > kLargestExponent) return false;
    if (may_end(digits, barred)) return true;
    return std::ranges::any_of(std::string_view("0123456789+-"), [&](char byte) {
      Digits longer = digits;
      return longer.add(byte) && may_go_on(longer, barred);
    });
  }
  const auto has_any = [&](Units first, Units past) {
    return digits.negative ? numbers_.has_any(1 - past, -std::max<Units>(first, 1), barred)
                           : numbers_.has_any(first, past - 1, barred);
  };
  if (digits.whole == 0) return has_any(0, kPastUnits);
  Units unit = power_of_ten(kPlaces - std::max(digits.places, 0));
  // -0.0 is a value that models write.
  if (digits.digits == 0 && digits.places > 0 && numbers_.has_any(0, 0, barred)) return true;
  const int most_more = digits.places < 0 && digits.digits != 0 ? kWholeDigits - digits.whole : 0;
  for (int more = 0; more <= most_more; ++more, unit *= 10) {
    if (has_any(digits.digits * unit, (digits.digits + 1) * unit)) return true;
  }
  return false;
}

bool NumberRule::may_end(const Digits& digits, const std::vector<Units>& barred) const {
  if (digits.whole == 0 || digits.places == 0 || (digits.has_exponent && digits.exponent_digits == 0)) return false;
  const Neighbours units = neighbours_of(digits.negative, digits.digits, digits.scale());
  if (units.is_exact()) return numbers_.holds(units.below) && !std::ranges::binary_search(barred, units.below);
  const double value = digits.as_double();
  return std::isfinite(value) && numbers_.step_ == 1 && numbers_.holds(Json(value));
}

int64_t NumberRule::count_values() const {
  if (numbers_.is_empty()) return 0;
  constexpr Units kMostTried = 4096;
  const Units first = multiple_from(numbers_.lowest_, numbers_.step_);
  const Units multiples = ((numbers_.highest_ - first) / numbers_.step_) + 1;
  if (multiples > kMostTried) return static_cast<int64_t>(std::min<Units>(multiples, kManyValues));
  int64_t values = 0;
  for (Units number = first; number <= numbers_.highest_; number += numbers_.step_) {
    values += numbers_.holds(number) ? 1 : 0;
  }
  return values;
}

}  // namespace estafet::grammar
