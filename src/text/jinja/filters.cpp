#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

Value filter_string(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self.is(Type::kString) ? self : Value::string(to_text(sandbox, self));
}

Value filter_safe(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return Value::string(filter_string(sandbox, self, arguments).as_string(), Flavor::kMarkup);
}

Value filter_escape(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return escape_html(sandbox, filter_string(sandbox, self, arguments));
}

Value filter_forceescape(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return filter_escape(sandbox, Value::string(to_text(sandbox, self)), arguments);
}

Value filter_default(Sandbox& /*sandbox*/, const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind("default_value", "boolean");
  const bool missing = self.is(Type::kUndefined) || (if_false.truthy() && !self.truthy());
  return missing ? fallback.value_or(Value::string("")) : self;
}

Value filter_attr(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const std::string_view name = arguments.only("name").as_string();
  return find_attribute(sandbox, self, name).value_or(Value::undefined(name));
}

template <LetterCase kCase>
Value filter_case(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return change_case(sandbox, filter_string(sandbox, self, arguments).as_string(), kCase);
}

// Unlike str.title, it starts a word only after white space, a hyphen or an opening bracket.
Value filter_title(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  std::string_view text = filter_string(sandbox, self, arguments).as_string();
  MarkedText result;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t point = pop_character(rest);
    sandbox.step();
    if (!rest.empty() && !is_space(point) && std::u32string_view(U"-({[<").find(point) == std::string::npos) continue;
    const std::string_view word = text.substr(0, text.size() - rest.size());
    sandbox.append(result, change_case(sandbox, word, LetterCase::kCapitalized).as_string());
    text = rest;
  }
  return sandbox.string(result);
}

Value filter_trim(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return call(get_attribute(sandbox, filter_string(sandbox, self, {}), "strip"), arguments);
}

Value filter_replace(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return replace(sandbox, to_text(sandbox, self), to_text(sandbox, from.required()), to_text(sandbox, to.required()),
                 count.integer_or(-1));
}

Value filter_center(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return pad(sandbox, to_text(sandbox, self), arguments.bind("width")[0].integer_or(80), " ", Side::kBoth);
}

Value filter_format(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value operand = arguments.named.empty() ? sandbox.tuple(arguments.positional) : sandbox.dict(arguments.named);
  return format_percent(sandbox, to_text(sandbox, self), operand);
}

Value filter_indent(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  Value prefix = width.value_or(Value::integer(4));
  if (!prefix.is(Type::kString)) prefix = pad(sandbox, "", prefix.as_integer(), " ", Side::kLeft);
  const std::vector<Value> lines = split_lines(sandbox, sandbox.concatenate(self.as_string(), "\n"), false);
  MarkedText text;
  for (size_t index = 0; index < lines.size(); ++index) {
    if (index > 0) text.text += '\n';
    if (index == 0 ? first.truthy() : blank.truthy() || lines[index].truthy()) sandbox.append(text, prefix.as_string());
    sandbox.append(text, lines[index].as_string());
  }
  return sandbox.string(text, self.flavor());
}

Value filter_truncate(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [length, kill_words, end, leeway] = arguments.bind("length", "killwords", "end", "leeway");
  const std::string_view ending = end.string_or("...");
  const int64_t limit = length.integer_or(255);
  const int64_t ending_length = character_count(sandbox, ending);
  if (limit < ending_length) fail(ErrorKind::kInvalid, "truncate's length is shorter than its ending");
  if (length_of(sandbox, self) - limit <= leeway.integer_or(5)) return self;
  std::string_view text = self.as_string();
  text = text.substr(0, offset_of_character(sandbox, text, limit - ending_length));
  return Value::string(sandbox.concatenate(kill_words.truthy() ? text : text.substr(0, text.rfind(' ')), ending));
}

Value filter_wordcount(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  std::string_view text = filter_string(sandbox, self, arguments).as_string();
  sandbox.decode(text.size());
  int64_t count = 0;
  for (bool in_word = false; !text.empty();) {
    const char32_t point = pop_character(text);
    const bool is_word = is_alphanumeric(point) || point == '_';
    if (is_word && !in_word) ++count;
    in_word = is_word;
  }
  return Value::integer(count);
}

template <typename Number, typename... Base>
std::optional<Number> parse_whole(Sandbox& sandbox, std::string_view text, Base... base) {
  sandbox.decode(text.size());
  text = strip_spaces(text, Side::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  return to_number<Number>(text, base...);
}

std::optional<double> convert_to_real(Sandbox& sandbox, const Value& value) {
  value.require_defined();
  if (value.is(Type::kString)) return parse_whole<double>(sandbox, value.as_string());
  return value.is_number() ? std::optional(value.as_real()) : std::nullopt;
}

Value filter_float(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto number = convert_to_real(sandbox, self);
  return number ? Value::real(*number) : arguments.bind("default")[0].value_or(Value::real(0));
}

Value filter_int(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind("default", "base");
  if (self.is_integral()) return Value::integer(self.as_integer());
  if (const int64_t radix = base.integer_or(10); self.is(Type::kString) && radix >= 2 && radix <= 36) {
    std::string_view digits = self.as_string();
    const bool prefixed = (radix == 16 && digits.starts_with("0x")) || (radix == 8 && digits.starts_with("0o")) ||
                          (radix == 2 && digits.starts_with("0b"));
    if (prefixed) digits.remove_prefix(2);
    if (const auto number = parse_whole<int64_t>(sandbox, digits, static_cast<int>(radix))) {
      return Value::integer(*number);
    }
  }
  const auto number = convert_to_real(sandbox, self);
  if (!number || !std::isfinite(*number)) return fallback.value_or(Value::integer(0));
  return Value::integer(truncate_to_integer(*number));
}

Value filter_abs(Sandbox& /*sandbox*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return std::signbit(self.as_real()) ? negate(self) : self;
}

Value filter_round(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  constexpr int64_t kMaxDigits = 100;
  const auto [precision, method] = arguments.bind("precision", "method");
  const int64_t digits = std::clamp(precision.integer_or(0), -kMaxDigits, kMaxDigits);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const std::string_view direction = method.string_or("common");
  if (direction == "ceil") return Value::real(std::ceil(self.as_real() * scale) / scale);
  if (direction == "floor") return Value::real(std::floor(self.as_real() * scale) / scale);
  if (direction != "common") fail(ErrorKind::kInvalid, "round's method must be common, ceil or floor");
  if (digits < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-digits));
    const double rounded = std::nearbyint(self.as_real() / unit) * unit;
    return self.is_integral() ? Value::integer(truncate_to_integer(rounded)) : Value::real(rounded);
  }
  if (self.is_integral()) return self;
  // Printing rounds the exact value, where scaling would round twice.
  sandbox.step(kMaxDigits);
  return Value::real(parse_whole<double>(sandbox, fmt::format("{:.{}f}", self.as_real(), digits)).value_or(0));
}

const BuiltinTable& scalar_filters() {
  static const BuiltinTable table{
      {"abs", filter_abs},
      {"attr", filter_attr},
      {"capitalize", filter_case<LetterCase::kCapitalized>},
      {"center", filter_center},
      {"d", filter_default},
      {"default", filter_default},
      {"e", filter_escape},
      {"escape", filter_escape},
      {"float", filter_float},
      {"forceescape", filter_forceescape},
      {"format", filter_format},
      {"indent", filter_indent},
      {"int", filter_int},
      {"lower", filter_case<LetterCase::kLower>},
      {"replace", filter_replace},
      {"round", filter_round},
      {"safe", filter_safe},
      {"string", filter_string},
      {"title", filter_title},
      {"tojson", to_json},
      {"trim", filter_trim},
      {"truncate", filter_truncate},
      {"upper", filter_case<LetterCase::kUpper>},
      {"wordcount", filter_wordcount},
  };
  return table;
}

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(scalar_filters(), name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

}  // namespace

Value apply_filter(Sandbox& sandbox, std::string_view name, const Value& value, const Arguments& arguments) {
  const Sandbox::Level level(sandbox);
  sandbox.scan(name.size());
  sandbox.step(arguments.positional.size() + arguments.named.size());
  const Builtin filter = find_filter(name);
  if (filter == nullptr) fail(ErrorKind::kInvalid, "there is no filter named '{:.100}'", name);
  return filter(sandbox, value, arguments);
}

}  // namespace estafet::jinja
