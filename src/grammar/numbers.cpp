#include "grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace estafet::grammar {
namespace {

// Holds every 64-bit integer and every double.
using Real = long double;

constexpr Real kLargestMagnitude = 1e19L - 1;
constexpr int kMostListedMultiples = 1024;
constexpr int kLargestDivisor = 100;

struct Interval {
  Real lowest = -kLargestMagnitude;
  Real highest = kLargestMagnitude;
};

// A reader of a fraction rounds it to a double, so the nearest value past a bound is the next double.
Interval interval_of(const Json& schema, bool whole) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Interval interval;
  for (const auto& [keyword, value] : schema.items()) {
    if (!value.is_number()) continue;
    const auto bound = value.get<Real>();
    if (keyword == "minimum") interval.lowest = std::max(interval.lowest, bound);
    if (keyword == "maximum") interval.highest = std::min(interval.highest, bound);
    if (keyword == "exclusiveMinimum") {
      const Real next = whole ? std::floor(bound) + 1 : std::nextafter(value.get<double>(), kInfinity);
      interval.lowest = std::max(interval.lowest, next);
    }
    if (keyword == "exclusiveMaximum") {
      const Real next = whole ? std::ceil(bound) - 1 : std::nextafter(value.get<double>(), -kInfinity);
      interval.highest = std::min(interval.highest, next);
    }
  }
  return interval;
}

bool is_all(std::string_view digits, char digit) { return digits.find_first_not_of(digit) == std::string_view::npos; }

// The digit strings from `low` to `high`, which are equally long. The point comes after `whole` digits, and zeros that
// end a fraction may be left out.
std::string digits_between(std::string_view low, std::string_view high, int whole) {
  if (low.empty()) return {};
  const std::string zeros(low.size() - 1, '0');
  const std::string nines(low.size() - 1, '9');
  std::vector<std::string> options;
  const auto add = [&](char first, char last, std::string_view rest_low, std::string_view rest_high) {
    if (first > last) return;
    options.push_back(fmt::format("[{}-{}] {}", first, last, digits_between(rest_low, rest_high, whole - 1)));
  };
  char first = low.front();
  char last = high.front();
  if (first == last) {
    add(first, last, low.substr(1), high.substr(1));
  } else {
    if (low.substr(1) != zeros) add(low.front(), first++, low.substr(1), nines);
    if (high.substr(1) != nines) add(last--, high.front(), zeros, high.substr(1));
    add(first, last, zeros, nines);
  }
  const std::string body = (whole == 0 ? R"("." )" : "") + one_of(options);
  return whole <= 0 && is_all(low, '0') ? fmt::format("({})?", body) : body;
}

// Numbers without a sign, whose bounds count units of the last of `decimals` places.
std::string magnitudes_between(Real lowest, Real highest, int decimals) {
  const std::string low = fmt::format("{:0{}.0f}", lowest, decimals + 1);
  const std::string high = fmt::format("{:0{}.0f}", highest, decimals + 1);
  std::vector<std::string> lengths;
  for (size_t length = low.size(); length <= high.size(); ++length) {
    lengths.push_back(digits_between(length == low.size() ? low : "1" + std::string(length - 1, '0'),
                                     length == high.size() ? high : std::string(length, '9'),
                                     static_cast<int>(length) - decimals));
  }
  return one_of(lengths);
}

// The fewest units that reach `bound`. 0.1 reaches the double nearest to it, although that is a little larger.
Real units_reaching(Real bound, int decimals) {
  const Real scale = std::pow(10.0L, decimals);
  const Real units = std::ceil(bound * scale);
  return decimals > 0 && static_cast<double>((units - 1) / scale) >= bound ? units - 1 : units;
}

std::optional<std::string> decimals_within(const Interval& interval, int decimals) {
  const Real lowest = units_reaching(interval.lowest, decimals);
  const Real highest = -units_reaching(-interval.highest, decimals);
  if (lowest > highest) return std::nullopt;
  std::vector<std::string> signs;
  if (highest >= 0) signs.push_back(magnitudes_between(lowest > 0 ? lowest : 0, std::abs(highest), decimals));
  if (lowest < 0) signs.push_back(R"("-" )" + magnitudes_between(std::max(-highest, 1.0L), -lowest, decimals));
  return one_of(signs);
}

// A rule for each remainder and each count of digits so far.
std::string positive_multiples(Rules& rules, int divisor) {
  constexpr int kMostDigits = 9;
  const auto after_digit = [&](const std::vector<std::string>& rests, int remainder, int first_digit) {
    std::vector<std::string> options;
    for (int digit = first_digit; digit <= 9; ++digit) {
      const std::string& rest = rests[((remainder * 10) + digit) % divisor];
      if (!rest.empty()) options.push_back(fmt::format(R"("{}" {})", digit, rest));
    }
    return options;
  };
  std::vector<std::string> rests(divisor);
  rests[0] = literal("");
  for (int digits = 1; digits < kMostDigits; ++digits) {
    std::vector<std::string> longer(divisor);
    for (int remainder = 0; remainder < divisor; ++remainder) {
      std::vector<std::string> options = after_digit(rests, remainder, 0);
      if (remainder == 0) options.push_back(literal(""));
      if (!options.empty()) longer[remainder] = rules.add(one_of(options));
    }
    rests = std::move(longer);
  }
  return one_of(after_digit(rests, 0, 1));
}

std::optional<std::string> multiples_within(Rules& rules, const Interval& interval, Real divisor) {
  if (divisor < 1 || divisor != std::floor(divisor)) {
    fail(ErrorKind::kInvalid, "'multipleOf' is supported only as a positive whole number");
  }
  const Real first = std::ceil(interval.lowest / divisor);
  const Real count = std::floor(interval.highest / divisor) - first + 1;
  if (count < 1) return std::nullopt;
  std::vector<std::string> options;
  if (count <= kMostListedMultiples) {
    options.reserve(static_cast<size_t>(count));
    for (int at = 0; at < count; ++at) options.push_back(literal(fmt::format("{:.0f}", (first + at) * divisor)));
    return one_of(options);
  }
  const bool signed_too = interval.lowest == -kLargestMagnitude;
  if (divisor > kLargestDivisor || interval.highest != kLargestMagnitude || !(signed_too || first == 0 || first == 1)) {
    fail(ErrorKind::kInvalid,
         "'multipleOf' needs bounds that leave at most {} values, or else a divisor of at most {} and no bound but 0",
         kMostListedMultiples, kLargestDivisor);
  }
  options.push_back((signed_too ? R"("-"? )" : "") + positive_multiples(rules, static_cast<int>(divisor)));
  if (first <= 0) options.push_back(literal("0"));
  return one_of(options);
}

}  // namespace

std::optional<std::string> number_expression(Rules& rules, const Json& schema, bool whole) {
  if (const auto divisor = schema.find("multipleOf"); divisor != schema.end()) {
    return multiples_within(rules, interval_of(schema, /*whole=*/true), divisor->get<Real>());
  }
  const Interval interval = interval_of(schema, whole);
  if (interval.lowest == -kLargestMagnitude && interval.highest == kLargestMagnitude) {
    const std::string integer = R"("-"? ("0" | [1-9] [0-9]{0,18}))";
    return whole ? integer : integer + R"( ("." [0-9]{1,17})? ([eE] [-+]? [0-9] [0-9]?)?)";
  }
  if (whole) return decimals_within(interval, 0);
  const std::optional<std::string> coarse = decimals_within(interval, 6);
  return coarse ? coarse : decimals_within(interval, 18);
}

bool number_fits(const Json& schema, const Json& number) {
  const Interval interval = interval_of(schema, /*whole=*/false);
  const auto value = number.get<Real>();
  const bool divides = !schema.contains("multipleOf") || std::fmod(value, schema["multipleOf"].get<Real>()) == 0;
  return divides && value >= interval.lowest && value <= interval.highest;
}

bool has_empty_range(const Json& schema) {
  const Interval interval = interval_of(schema, /*whole=*/false);
  return interval.lowest > interval.highest;
}

}  // namespace estafet::grammar
