#include "text/output/value_text.h"

#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "text/output/call_reader.h"

namespace estafet {
namespace {

std::optional<Json> json_value_of(std::string_view text) {
  try {
    return parse_json(text, "an argument");
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Templates print earlier values as Python does, and models copy them.
std::string from_python(std::string_view text) {
  if (text == "True" || text == "False") return text == "True" ? "true" : "false";
  if (text == "None") return "null";
  if (!text.starts_with('[') && !text.starts_with('{')) return {};
  constexpr std::string_view kStart = R"({"v": )";
  PendingText call;
  call.append(fmt::format("v={})", text));
  call.close();
  const CallReader::Progress read = literal_reader({.format = &call_format("pythonic"), .forced = true})->read(call);
  if (!read.ended || !call.empty() || !read.arguments.starts_with(kStart)) return {};
  return read.arguments.substr(kStart.size(), read.arguments.size() - kStart.size() - 1);
}

}  // namespace

void append_escaped(std::string& json, std::string_view text) {
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
      const std::string quoted = dump_json(std::string(1, byte));
      json.append(quoted, 1, quoted.size() - 2);
    } else {
      json += byte;
    }
  }
}

std::string typed_value(std::string_view text, const std::set<std::string>& types) {
  std::string json(without_outer_space(text));
  std::optional<Json> value = json_value_of(json);
  const bool may_be_container = types.contains("array") || types.contains("object");
  if (!value && (may_be_container || json.find_first_of("[{") != 0)) {
    json = from_python(json);
    value = json_value_of(json);
  }
  const bool fits = value && !value->is_string() &&
                    (types.contains(value->type_name()) || (value->is_number_integer() && types.contains("integer")) ||
                     !types.contains("string"));
  return fits ? json : dump_json(text);
}

}  // namespace estafet
