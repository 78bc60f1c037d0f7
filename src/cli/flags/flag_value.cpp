#include "cli/flags/flag_value.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "cli/flags/suggestion.h"

namespace estafet {
namespace {

// Takes a leading plus and `_` between digits, as Python and YAML do.
template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  if (text.starts_with('_') || text.ends_with('_') || text.starts_with("+-")) return std::nullopt;
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  return parse_exactly<Number>(digits);
}

template <typename Value>
Value expect_value(const Flag& flag, std::string_view text, std::optional<Value> value, std::string_view expected) {
  if (!value) fail(ErrorKind::kInvalid, "--{} takes {}, not '{}'", flag.name, expected, text);
  return *value;
}

template <typename Number>
std::string expect_in_range(const Flag& flag, std::string_view text, std::optional<Number> parsed,
                            std::string_view expected) {
  const Number value = expect_value(flag, text, parsed, expected);
  if (static_cast<double>(value) < flag.minimum || static_cast<double>(value) > flag.maximum) {
    fail(ErrorKind::kInvalid, "--{} must be between {} and {}, not {}", flag.name, flag.minimum, flag.maximum, text);
  }
  return fmt::to_string(value);
}

std::string expect_choice(const Flag& flag, std::string_view text) {
  if (!flag.choices.empty() && std::ranges::find(flag.choices, text) == flag.choices.end()) {
    fail(ErrorKind::kInvalid, "--{} takes one of {}, not '{}'{}", flag.name, fmt::join(flag.choices, ", "), text,
         suggestion(text, flag.choices));
  }
  return std::string(text);
}

std::string expect_object(const Flag& flag, std::string_view text) {
  Json value;
  try {
    value = parse_json(text, "--" + flag.name);
  } catch (const Error& error) {
    // The parser quotes what it read last, which may be a secret.
    const std::string_view message = error.what();
    fail(error.kind(), "{}", message.substr(0, message.find("; last read")));
  }
  if (!value.is_object()) fail(ErrorKind::kInvalid, "--{} takes a JSON object, not {}", flag.name, value.type_name());
  return dump_json(value);
}

}  // namespace

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = to_lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole_text<int64_t>(text); }

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse_whole_text<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_size(std::string_view text) {
  constexpr std::string_view kSuffixes = "kKmMgGtT";
  const size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  if (suffix == std::string_view::npos) return parse_integer(text);
  const auto count = parse_number(text.substr(0, text.size() - 1));
  if (!count) return std::nullopt;
  const size_t power = suffix / 2 + 1;
  const double value = *count * std::pow(suffix % 2 == 0 ? 1000.0 : 1024.0, static_cast<double>(power));
  if (std::abs(value) >= 0x1p63) return std::nullopt;
  return std::llround(value);
}

std::string canonical_value(const Flag& flag, std::string_view text) {
  switch (flag.kind) {
    case FlagKind::kSwitch:
      return fmt::to_string(expect_value(flag, text, parse_boolean(text), "true or false"));
    case FlagKind::kInteger:
      return expect_in_range(flag, text, parse_integer(text), "a whole number");
    case FlagKind::kSize:
      if (flag.minimum < 0 && to_lower_case(text) == "auto") return "-1";
      return expect_in_range(flag, text, parse_size(text), "a whole number or a size such as 4k (4000) or 4K (4096)");
    case FlagKind::kNumber:
      return expect_in_range(flag, text, parse_number(text), "a number");
    case FlagKind::kJson:
      return expect_object(flag, text);
    case FlagKind::kText:
    case FlagKind::kList:
      break;
  }
  return expect_choice(flag, text);
}

}  // namespace estafet
