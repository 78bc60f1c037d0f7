#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

constexpr std::string_view kIntegerTypes = "dxXob";
constexpr std::string_view kRealTypes = "eEfFgG%";

// A zero stands for a choice that was left out.
struct FieldSpec {
  std::string_view fill = " ";
  char align = 0;
  char sign = 0;
  bool alternate = false;
  int64_t width = 0;
  char grouping = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

bool is_one_of(char character, std::string_view choices) { return choices.find(character) != std::string_view::npos; }

char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || !is_one_of(text.front(), choices)) return 0;
  return static_cast<char>(pop_character(text));
}

std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

int64_t take_count(std::string_view& text) {
  int64_t count = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    count = std::min<int64_t>(count * 10 + (digit - '0'), kMaxStringBytes + 1);
  }
  return count;
}

[[noreturn]] void fail_pattern() { fail(ErrorKind::kInvalid, "a format string is malformed"); }

std::string unsigned_digits(Sandbox& sandbox, const Value& number, const FieldSpec& spec) {
  constexpr int64_t kMaxPrecision = 100;
  if (is_one_of(spec.type, kIntegerTypes)) {
    const auto bits = static_cast<uint64_t>(number.as_integer());
    const std::string pattern = fmt::format("{{:{}{}}}", spec.alternate ? "#" : "", spec.type);
    return fmt::format(fmt::runtime(pattern), number.as_integer() < 0 ? 0 - bits : bits);
  }
  if (spec.type == 0 && !spec.precision) {
    const std::string_view text = to_text(sandbox, number);
    return std::string(text.substr(text.starts_with('-') ? 1 : 0));
  }
  const int64_t precision = spec.precision.value_or(6);
  if (precision > kMaxPrecision) fail(ErrorKind::kTooLarge, "a precision is past the limit of {}", kMaxPrecision);
  sandbox.step(kMaxPrecision);
  const double magnitude = std::abs(number.as_real());
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", precision, spec.type == 0 ? 'g' : spec.type)), magnitude);
}

void group_thousands(std::string& digits, char separator) {
  for (size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size()); end > 3; end -= 3) {
    digits.insert(end - 3, 1, separator);
  }
}

void append_field(Sandbox& sandbox, MarkedText& text, const Value& value, const FieldSpec& spec) {
  const bool numeric = spec.type == 0 ? value.is_number() : spec.type != 's';
  std::string sign;
  std::string_view body;
  if (numeric) {
    std::string digits = unsigned_digits(sandbox, value, spec);
    if (spec.grouping != 0) group_thousands(digits, spec.grouping);
    body = sandbox.string(digits).as_string();
    if (value.is(Type::kInteger)) sandbox.trust(body);
    if (spec.sign == '+' || spec.sign == ' ') sign = spec.sign;
    if (std::signbit(value.as_real())) sign = "-";
  } else {
    body = to_text(sandbox, value);
    sandbox.scan(body.size());
    if (spec.precision) body = body.substr(0, offset_of_character(sandbox, body, *spec.precision));
  }
  const int64_t missing = std::max<int64_t>(spec.width - std::ssize(sign) - character_count(sandbox, body), 0);
  int64_t before = spec.align == '<' || (spec.align == 0 && !numeric) ? 0 : missing;
  if (spec.align == '^') before = missing / 2;
  if (spec.align == '=') text.text += sign;
  sandbox.append_repeated(text.text, spec.fill, before);
  if (spec.align != '=') text.text += sign;
  sandbox.append(text, body);
  sandbox.append_repeated(text.text, spec.fill, missing - before);
}

Value repr_value(Sandbox& sandbox, const Value& value) {
  std::string text;
  append_repr(sandbox, text, value);
  return sandbox.string(text);
}

FieldSpec take_percent_spec(std::string_view& pattern) {
  FieldSpec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = take_one_of(pattern, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || flag == ' ') spec.sign = flag;
    spec.alternate = spec.alternate || flag == '#';
    zeros = zeros || flag == '0';
  }
  spec.width = take_count(pattern);
  if (take_one_of(pattern, ".") != 0) spec.precision = take_count(pattern);
  spec.type = take_one_of(pattern, "srdixXoeEfFgG");
  if (spec.type == 0) fail_pattern();
  if (spec.type == 'i') spec.type = 'd';
  if (zeros && spec.align == '>' && !is_one_of(spec.type, "sr")) {
    spec.fill = "0";
    spec.align = '=';
  }
  return spec;
}

void append_percent_field(Sandbox& sandbox, MarkedText& text, Value value, FieldSpec spec) {
  if (spec.type == 'd' && value.is(Type::kFloat)) value = Value::integer(truncate_to_integer(value.as_real()));
  if (spec.type == 'r') {
    value = repr_value(sandbox, value);
    spec.type = 's';
  }
  append_field(sandbox, text, value, spec);
}

FieldSpec parse_brace_spec(std::string_view text) {
  constexpr std::string_view kAlignments = "<>^=";
  FieldSpec spec;
  if (text.empty()) return spec;
  if (const size_t length = decode_utf8(text).length; length < text.size() && is_one_of(text[length], kAlignments)) {
    spec.fill = text.substr(0, length);
    text.remove_prefix(length);
  }
  spec.align = take_one_of(text, kAlignments);
  spec.sign = take_one_of(text, "+- ");
  spec.alternate = take_one_of(text, "#") != 0;
  if (take_one_of(text, "0") != 0) {
    spec.fill = "0";
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = take_count(text);
  spec.grouping = take_one_of(text, ",_");
  if (take_one_of(text, ".") != 0) spec.precision = take_count(text);
  for (const std::string_view types : {kIntegerTypes, kRealTypes, std::string_view("s")}) {
    if (spec.type == 0) spec.type = take_one_of(text, types);
  }
  if (!text.empty()) fail_pattern();
  return spec;
}

// A number if the name is all digits.
Value field_key(std::string_view name) {
  std::string_view rest = name;
  const int64_t index = take_count(rest);
  return rest.empty() ? Value::integer(index) : Value::string(name);
}

Value take_brace_value(Sandbox& sandbox, std::string_view& field, const Arguments& arguments, size_t& next) {
  const std::string_view name = take_until(field, ".[!:");
  const Value key = field_key(name);
  std::optional<Value> value;
  if (key.is(Type::kString)) {
    value = find_member(sandbox, arguments.named, key);
  } else if (const size_t index = name.empty() ? next++ : key.unsigned_bits(); index < arguments.positional.size()) {
    value = arguments.positional[index];
  }
  if (!value) fail(ErrorKind::kInvalid, "format has no argument for the field '{:.100}'", name);
  while (const char accessor = take_one_of(field, ".[")) {
    if (accessor == '.') {
      value = get_attribute(sandbox, *value, take_until(field, ".[!:"));
    } else {
      value = get_item(sandbox, *value, field_key(take_until(field, "]")));
      if (take_one_of(field, "]") == 0) fail_pattern();
    }
  }
  if (take_one_of(field, "!") == 0) return *value;
  const char conversion = take_one_of(field, "rs");
  if (conversion == 0) fail_pattern();
  return conversion == 'r' ? repr_value(sandbox, *value) : Value::string(to_text(sandbox, *value));
}

}  // namespace

Value format_percent(Sandbox& sandbox, std::string_view pattern, const Value& operand) {
  sandbox.decode(pattern.size());
  const Items values = operand.flavor() == Flavor::kTuple ? operand.as_items() : Items({&operand, 1});
  size_t next = 0;
  MarkedText text;
  while (!pattern.empty()) {
    sandbox.append(text, take_until(pattern, "%"));
    if (take_one_of(pattern, "%") == 0) break;
    if (take_one_of(pattern, "%") != 0) {
      text.text += '%';
      continue;
    }
    std::optional<Value> value;
    if (take_one_of(pattern, "(") != 0) {
      value = find_member(sandbox, operand.as_dict(), Value::string(take_until(pattern, ")")));
      take_one_of(pattern, ")");
    } else if (next < values.size()) {
      value = values[next++];
    }
    if (!value) fail(ErrorKind::kInvalid, "a format string has more fields than arguments");
    append_percent_field(sandbox, text, *value, take_percent_spec(pattern));
  }
  if (next < values.size() && !operand.is(Type::kDict)) {
    fail(ErrorKind::kInvalid, "a format string has fewer fields than arguments");
  }
  return sandbox.string(text);
}

Value format_braces(Sandbox& sandbox, std::string_view pattern, const Arguments& arguments) {
  sandbox.decode(pattern.size());
  size_t next = 0;
  MarkedText text;
  while (!pattern.empty()) {
    sandbox.append(text, take_until(pattern, "{}"));
    const char brace = take_one_of(pattern, "{}");
    if (brace == 0) break;
    if (take_one_of(pattern, {&brace, 1}) != 0) {
      text.text += brace;
      continue;
    }
    std::string_view field = take_until(pattern, "}");
    if (brace == '}' || take_one_of(pattern, "}") == 0) fail_pattern();
    const Value value = take_brace_value(sandbox, field, arguments, next);
    if (!field.empty() && take_one_of(field, ":") == 0) fail_pattern();
    append_field(sandbox, text, value, parse_brace_spec(field));
  }
  return sandbox.string(text);
}

}  // namespace estafet::jinja
