#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

std::string json_escape(char32_t point) {
  constexpr std::u32string_view kSpecial = U"\"\\\n\r\t\b\f";
  constexpr std::string_view kLetters = "\"\\nrtbf";
  if (const size_t index = kSpecial.find(point); index != std::u32string_view::npos) return {'\\', kLetters[index]};
  const auto code = static_cast<uint32_t>(point);
  if (code <= 0xffff) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10U), 0xdc00 + (code & 0x3ffU));
}

class JsonWriter {
 public:
  JsonWriter(Sandbox& sandbox, const JsonStyle& style) : sandbox_(sandbox), style_(style) {}

  const std::string& text() const { return text_; }

  void write(const Value& value) {
    const Sandbox::Level level(sandbox_);
    if (value.is(Type::kString)) {
      write_string(value.as_string());
    } else if (value.is(Type::kDict)) {
      write_dict(value.as_dict());
    } else if (value.is(Type::kSequence) && !value.is_dict_view() && value.flavor() != Flavor::kRange) {
      const Items items = value.as_items();
      write_container("[]", items.size(), [&](size_t index) { write(items[index]); });
    } else {
      sandbox_.append(text_, scalar_text(value));
    }
  }

 private:
  std::string_view scalar_text(const Value& value) {
    if (value.is(Type::kNone)) return "null";
    if (value.is(Type::kBool)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.fail_expected("something that JSON can hold");
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() > 0 ? "Infinity" : "-Infinity";
    return to_text(sandbox_, value);
  }

  void write_string(std::string_view string) {
    sandbox_.decode(string.size());
    text_ += '"';
    while (!string.empty()) {
      const char32_t point = pop_character(string);
      if (point < ' ' || point == '"' || point == '\\' || (style_.ensure_ascii && point > '~')) {
        sandbox_.append(text_, json_escape(point));
      } else {
        append_utf8(text_, point);
      }
    }
    text_ += '"';
  }

  void write_dict(std::span<const Member> unsorted) {
    std::vector<Member> members(unsorted.begin(), unsorted.end());
    sandbox_.step(members.size());
    if (style_.sort_keys) {
      std::ranges::stable_sort(members, [this](const Member& left, const Member& right) {
        return std::is_lt(compare(sandbox_, left.key, right.key));
      });
    }
    write_container("{}", members.size(), [&](size_t index) {
      const auto& [key, value] = members[index];
      write_string(key.is(Type::kString) ? key.as_string() : scalar_text(key));
      sandbox_.append(text_, style_.key_separator);
      write(value);
    });
  }

  template <typename WriteItem>
  void write_container(std::string_view brackets, size_t size, WriteItem write_item) {
    text_ += brackets.front();
    ++depth_;
    for (size_t index = 0; index < size; ++index) {
      if (index > 0) sandbox_.append(text_, style_.item_separator);
      break_line();
      write_item(index);
    }
    --depth_;
    if (size > 0) break_line();
    text_ += brackets.back();
  }

  void break_line() {
    if (!style_.indent) return;
    text_ += '\n';
    sandbox_.append_repeated(text_, *style_.indent, depth_);
  }

  Sandbox& sandbox_;
  JsonStyle style_;
  std::string text_;
  int depth_ = 0;
};

Value scalar_from_json(const Json& json) {
  if (json.is_string()) return Value::string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  return json.is_number() ? Value::real(json.get<double>()) : Value::none();
}

}  // namespace

Value from_json(Sandbox& sandbox, const Json& json) {
  const Sandbox::Level level(sandbox);
  if (json.is_array()) {
    std::vector<Value> items;
    for (const Json& item : json.get_ref<const Json::array_t&>()) sandbox.push(items, from_json(sandbox, item));
    return sandbox.list(items);
  }
  if (!json.is_object()) return scalar_from_json(json);
  std::vector<Member> members;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    members.push_back({Value::string(key), from_json(sandbox, value)});
  }
  return sandbox.dict(members);
}

Value to_json(Sandbox& sandbox, const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (indent.given()) {
    const Value& unit = indent.required();
    style.indent = (unit.is(Type::kString) ? unit : pad(sandbox, "", unit.as_integer(), " ", Side::kLeft)).as_string();
    style.item_separator = ",";
  }
  if (separators.given()) {
    const Items pair = separators.required().as_items();
    if (pair.size() != 2) fail(ErrorKind::kInvalid, "tojson needs two separators");
    style.item_separator = pair[0].as_string();
    style.key_separator = pair[1].as_string();
  }
  JsonWriter writer(sandbox, style);
  writer.write(value);
  return sandbox.string(writer.text());
}

}  // namespace estafet::jinja
