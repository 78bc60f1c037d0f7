#include "checkpoint/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/json.h"

namespace estafet {
namespace {

std::optional<bool> as_flag(const Json& value) {
  return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
}

std::optional<double> as_number(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.contains("__float__")) return {};
  if (value["__float__"] == "Infinity") return std::numeric_limits<double>::infinity();
  if (value["__float__"] == "-Infinity") return -std::numeric_limits<double>::infinity();
  return {};
}

std::optional<double> as_positive(const Json& value) {
  return value.is_number() && value.get<double>() > 0 ? as_number(value) : std::nullopt;
}

// Some published files write whole numbers as 8192.0.
std::optional<int> as_integer(const Json& value) {
  const std::optional<double> number = as_number(value);
  if (!number || *number != std::floor(*number) || std::abs(*number) > std::numeric_limits<int>::max()) return {};
  return static_cast<int>(*number);
}

std::optional<int> as_count(const Json& value) { return as_integer(value) > 0 ? as_integer(value) : std::nullopt; }

std::optional<std::string> as_text(const Json& value) {
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

}  // namespace

Settings::Settings(Json object, std::string origin)
    : object_(std::make_shared<const Json>(std::move(object))), origin_(std::move(origin)) {
  if (!object_->is_object()) fail(ErrorKind::kInvalid, "{} must be a JSON object", origin_);
}

Settings Settings::with_defaults(std::string_view defaults) const {
  Json merged = Json::parse(defaults);
  merged.update(*object_);
  Settings completed = *this;
  completed.object_ = std::make_shared<const Json>(std::move(merged));
  return completed;
}

Settings Settings::with_aliases(std::initializer_list<std::pair<const char*, const char*>> aliases) const {
  Json merged = *object_;
  for (const auto& [key, other] : aliases) {
    if (const Json* value = find(other)) merged[key] = *value;
  }
  Settings completed = *this;
  completed.object_ = std::make_shared<const Json>(std::move(merged));
  return completed;
}

const Json* Settings::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Settings::is_null(std::string_view key) const { return object_->contains(key) && !has(key); }

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

template <typename Read>
auto Settings::one(std::string_view key, Read read, std::string_view expected) const {
  const Json* value = find(key);
  auto result = value == nullptr ? std::nullopt : read(*value);
  if (value != nullptr && !result) reject(key, fmt::format("it must be {}", expected));
  return result;
}

template <typename Read>
auto Settings::list(std::string_view key, Read read, std::string_view expected) const {
  std::vector<typename decltype(read(Json()))::value_type> results;
  const Json* value = find(key);
  if (value == nullptr) return results;
  for (const Json& element : value->is_array() ? *value : Json::array({*value})) {
    auto result = read(element);
    if (!result) reject(key, fmt::format("it must be a list of {}", expected));
    results.push_back(std::move(*result));
  }
  return results;
}

std::optional<bool> Settings::flag(std::string_view key) const { return one(key, as_flag, "true or false"); }
std::optional<int> Settings::integer(std::string_view key) const { return one(key, as_integer, "a 32-bit integer"); }
std::optional<int> Settings::count(std::string_view key) const {
  return one(key, as_count, "a positive 32-bit integer");
}
std::optional<double> Settings::number(std::string_view key) const { return one(key, as_number, "a number"); }
std::optional<double> Settings::positive(std::string_view key) const {
  return one(key, as_positive, "a positive number");
}
std::optional<std::string> Settings::text(std::string_view key) const { return one(key, as_text, "a string"); }

std::optional<Settings> Settings::object(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_object()) reject(key, "it must be an object");
  Settings inner(*value, origin_);
  inner.prefix_ = fmt::format("{}{}.", prefix_, key);
  return inner;
}

Settings Settings::object_or_empty(std::string_view key) const {
  return object(key).value_or(Settings(Json::object(), origin_));
}

std::vector<int> Settings::integers(std::string_view key) const { return list(key, as_integer, "integers"); }
std::vector<double> Settings::numbers(std::string_view key) const { return list(key, as_number, "numbers"); }
std::vector<double> Settings::positives(std::string_view key) const {
  return list(key, as_positive, "positive numbers");
}
std::vector<std::string> Settings::texts(std::string_view key) const { return list(key, as_text, "strings"); }

int Settings::required_count(std::string_view key, int limit) const {
  const std::optional<int> value = count(key);
  if (!value) reject(key, "it is required");
  if (*value > limit) reject(key, fmt::format("the limit is {}", limit), ErrorKind::kTooLarge);
  return *value;
}

double Settings::required_positive(std::string_view key) const {
  const std::optional<double> value = positive(key);
  if (!value) reject(key, "it is required");
  return *value;
}

float Settings::positive_float(std::string_view key, std::optional<double> usual) const {
  const auto value = static_cast<float>(usual && !has(key) ? *usual : required_positive(key));
  if (!std::isnormal(value)) reject(key, "it must be within the range of float32");
  return value;
}

void Settings::require_flag(std::string_view key, bool supported) const {
  if (flag(key).value_or(supported) == supported) return;
  reject(key, fmt::format("only {} is supported", supported), ErrorKind::kUnsupported);
}

void Settings::require_number(std::string_view key, double supported) const {
  if (number(key).value_or(supported) == supported) return;
  reject(key, fmt::format("only {} is supported", supported), ErrorKind::kUnsupported);
}

void Settings::require_text(std::string_view key, std::initializer_list<std::string_view> supported) const {
  const std::optional<std::string> value = text(key);
  if (!value || std::ranges::count(supported, *value) > 0) return;
  reject(key, fmt::format("only {} is supported", fmt::join(supported, " or ")), ErrorKind::kUnsupported);
}

void Settings::require_absent(std::string_view key) const {
  if (has(key)) reject(key, "that setting is not supported", ErrorKind::kUnsupported);
}

void Settings::require_known_keys(std::span<const std::string_view> known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::count(known, key) == 0) require_absent(key);
  }
}

void Settings::reject(std::string_view key, std::string_view reason, ErrorKind kind) const {
  constexpr size_t kMaxShownBytes = 160;
  const Json* value = find(key);
  std::string shown = value == nullptr ? "missing" : value->dump(-1, ' ', true, Json::error_handler_t::replace);
  if (shown.size() > kMaxShownBytes) shown = shown.substr(0, kMaxShownBytes) + "...";
  fail(kind, "{}: {}{} is {}, but {}", origin_, prefix_, key, shown, reason);
}

std::string wrap_python_floats(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>({"Infinity", "-Infinity", "NaN"});
  std::string wrapped;
  for (bool quoted = false; !text.empty();) {
    const auto* word = std::ranges::find_if(kWords, [&](auto known) { return !quoted && text.starts_with(known); });
    const std::string_view piece = word != kWords.end() ? *word : text.substr(0, text.front() == '\\' ? 2 : 1);
    if (piece == "\"") quoted = !quoted;
    wrapped += word != kWords.end() ? fmt::format(R"({{"__float__":"{}"}})", piece) : std::string(piece);
    text.remove_prefix(piece.size());
  }
  return wrapped;
}

}  // namespace estafet
