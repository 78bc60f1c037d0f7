#include "cli/flags/config_object.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "cli/flags/text_parsing.h"

namespace estafet {

ConfigObject::ConfigObject(const Json& object, std::string path) : object_(object), path_(std::move(path)) {}

const Json* ConfigObject::find(const std::string& key) {
  asked_.push_back(key);
  const auto value = object_.find(key);
  return value == object_.end() || value->is_null() ? nullptr : &*value;
}

void ConfigObject::reject(const std::string& key, std::string_view expected) const {
  const Json& value = object_.at(key);
  fail(ErrorKind::kInvalid, "{} must be {}, not {}", path_of(key), expected,
       value.is_structured() ? fmt::format("this {}", value.type_name()) : dump_json(value));
}

std::optional<std::string> ConfigObject::text(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_structured()) reject(key, "a single value");
  return value->is_string() ? value->get<std::string>() : dump_json(*value);
}

std::optional<std::string> ConfigObject::secret(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string() || value->get_ref<const std::string&>().empty()) {
    fail(ErrorKind::kInvalid, "{} must be a string that is not empty; put a number in quotes", path_of(key));
  }
  return value->get<std::string>();
}

std::optional<std::string> ConfigObject::choice(const std::string& key,
                                                std::initializer_list<std::string_view> choices) {
  auto value = text(key);
  if (value && std::ranges::count(choices, *value) == 0) {
    reject(key, fmt::format("one of {}", fmt::join(choices, ", ")));
  }
  return value;
}

std::optional<bool> ConfigObject::boolean(const std::string& key) {
  const auto written = text(key);
  if (!written) return std::nullopt;
  const auto value = parse_boolean(*written);
  if (!value) reject(key, "true or false");
  return value;
}

std::optional<double> ConfigObject::number(const std::string& key, double minimum, double maximum) {
  if (const auto written = text(key); written && !parse_number(*written)) reject(key, "a number without a unit");
  return number_or_size(key, minimum, maximum);
}

std::optional<int> ConfigObject::integer(const std::string& key, int minimum, int maximum) {
  const std::optional<double> value = number_or_size(key, minimum, maximum);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value)) reject(key, "a whole number");
  return static_cast<int>(*value);
}

std::optional<int64_t> ConfigObject::bytes(const std::string& key, int64_t minimum) {
  const std::optional<double> value = number_or_size(key, static_cast<double>(minimum), kLargestExactInteger);
  if (!value) return std::nullopt;
  return static_cast<int64_t>(*value);
}

std::optional<double> ConfigObject::number_or_size(const std::string& key, double minimum, double maximum) {
  const auto written = text(key);
  if (!written) return std::nullopt;
  const auto size = parse_size(*written);
  const auto value = size ? static_cast<double>(*size) : parse_number(*written);
  if (!value || *value < minimum || *value > maximum) {
    reject(key, fmt::format("a number between {} and {}", minimum, maximum));
  }
  return value;
}

std::vector<std::string> ConfigObject::texts(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return {};
  std::vector<std::string> items;
  for (const Json& member : value->is_array() ? *value : Json::array({*value})) {
    if (!member.is_string()) reject(key, "a list of strings");
    for (std::string item : split(member.get<std::string>(), ',')) {
      item.erase(0, item.find_first_not_of(' '));
      item.erase(item.find_last_not_of(' ') + 1);
      if (!item.empty()) items.push_back(std::move(item));
    }
  }
  return items;
}

std::vector<ConfigObject> ConfigObject::objects(const std::string& key) {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_object)) reject(key, "a list of objects");
  std::vector<ConfigObject> items;
  items.reserve(value->size());
  for (const Json& item : *value) items.emplace_back(item, fmt::format("{}[{}]", path_of(key), items.size()));
  return items;
}

ConfigObject ConfigObject::object(const std::string& key) {
  static const Json empty = Json::object();
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) fail(ErrorKind::kInvalid, "{} must be an object", path_of(key));
  return {value != nullptr ? *value : empty, path_of(key)};
}

void ConfigObject::note_ignored(std::initializer_list<const char*> keys, std::string_view reason,
                                std::vector<std::string>& notices) {
  for (const char* key : keys) {
    if (has(key)) notices.push_back(fmt::format("{} has no effect: {}", path_of(key), reason));
  }
}

void ConfigObject::note_unknown_keys(std::vector<std::string>& notices) const {
  for (const std::string& unknown : unknown_keys()) notices.push_back("No effect: " + unknown);
}

void ConfigObject::refuse_unknown_keys() const {
  if (const auto unknown = unknown_keys(); !unknown.empty()) fail(ErrorKind::kInvalid, "{}", unknown.front());
}

std::vector<std::string> ConfigObject::unknown_keys() const {
  std::vector<std::string> messages;
  for (const auto& member : object_.items()) {
    if (std::ranges::count(asked_, member.key()) > 0) continue;
    messages.push_back(fmt::format("{} is unknown{}", path_of(member.key()), suggestion(member.key(), asked_)));
  }
  return messages;
}

}  // namespace estafet
