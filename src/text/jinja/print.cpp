#include "text/jinja/print.h"

#include <fmt/format.h>

#include "base/utf8.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

std::string repr_of_number(const Value& number) {
  if (number.is(Type::kBool)) return number.truthy() ? "True" : "False";
  if (number.is(Type::kInteger)) return std::to_string(number.as_integer());
  if (number.flavor() == Flavor::kUnsigned) return std::to_string(number.unsigned_bits());
  const std::string digits = fmt::format("{}", number.as_real());
  if (digits == "-nan") return "nan";
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

std::string python_escape(char32_t point) {
  const auto code = static_cast<uint32_t>(point);
  if (point == '\n') return "\\n";
  if (point == '\r') return "\\r";
  if (point == '\t') return "\\t";
  if (code <= 0xff) return fmt::format("\\x{:02x}", code);
  return code <= 0xffff ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

void append_python_string(Sandbox& sandbox, std::string& text, std::string_view string) {
  sandbox.decode(string.size());
  const bool double_quoted = string.find('\'') != std::string_view::npos && string.find('"') == std::string_view::npos;
  const char32_t quote = double_quoted ? '"' : '\'';
  append_utf8(text, quote);
  while (!string.empty()) {
    const char32_t point = pop_character(string);
    if (point == quote || point == '\\') text += '\\';
    if (is_printable(point)) {
      append_utf8(text, point);
    } else {
      sandbox.append(text, python_escape(point));
    }
  }
  append_utf8(text, quote);
}

void append_python_dict(Sandbox& sandbox, std::string& text, std::span<const Member> members) {
  text += '{';
  for (const Member& member : members) {
    if (&member != members.data()) text += ", ";
    append_repr(sandbox, text, member.key);
    text += ": ";
    append_repr(sandbox, text, member.value);
  }
  text += '}';
}

void append_python_range(std::string& text, const Items& items) {
  const int64_t stop = items.start() + std::ssize(items) * items.stride();
  text += fmt::format("range({}, {}", items.start(), stop);
  text += items.stride() == 1 ? ")" : fmt::format(", {})", items.stride());
}

void append_python_sequence(Sandbox& sandbox, std::string& text, const Value& sequence) {
  const Items items = sequence.as_items();
  if (sequence.flavor() == Flavor::kRange) return append_python_range(text, items);
  const bool is_tuple = sequence.flavor() == Flavor::kTuple;
  if (sequence.is_dict_view()) text.append(sequence.type_name()).append("(");
  text += is_tuple ? '(' : '[';
  for (size_t index = 0; index < items.size(); ++index) {
    if (index > 0) text += ", ";
    append_repr(sandbox, text, items[index]);
  }
  if (is_tuple && items.size() == 1) text += ',';
  text += is_tuple ? ')' : ']';
  if (sequence.is_dict_view()) text += ')';
}

void append_python_object(Sandbox& sandbox, std::string& text, const Value& object) {
  text.append("<").append(object.type_name());
  if (const auto* space = object_as<Namespace>(object)) {
    text += ' ';
    append_python_dict(sandbox, text, space->members());
  }
  text += '>';
}

}  // namespace

std::string_view to_text(Sandbox& sandbox, const Value& value) {
  if (value.is(Type::kString)) return value.as_string();
  if (value.is(Type::kUndefined)) return "";
  std::string text;
  append_repr(sandbox, text, value);
  const std::string_view printed = sandbox.string(text).as_string();
  // Some templates number their control tokens.
  if (value.is(Type::kInteger)) sandbox.trust(printed);
  return printed;
}

void append_repr(Sandbox& sandbox, std::string& text, const Value& value) {
  const Sandbox::Level level(sandbox);
  switch (value.type()) {
    case Type::kUndefined:
      return sandbox.append(text, "Undefined");
    case Type::kNone:
      return sandbox.append(text, "None");
    case Type::kString:
      return append_python_string(sandbox, text, value.as_string());
    case Type::kSequence:
      return append_python_sequence(sandbox, text, value);
    case Type::kDict:
      return append_python_dict(sandbox, text, value.as_dict());
    case Type::kObject:
      return append_python_object(sandbox, text, value);
    default:
      return sandbox.append(text, repr_of_number(value));
  }
}

}  // namespace estafet::jinja
