#include "cli/flags/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/flags/text_parsing.h"

namespace estafet {
namespace {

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

FlagTable combine(FlagTable first, const FlagTable& second) {
  for (const Flag& flag : second) {
    const auto known = std::ranges::find(first, flag.name, &Flag::name);
    if (known == first.end()) {
      first.push_back(flag);
    } else if (known->support != FlagSupport::kWorks && flag.support == FlagSupport::kWorks) {
      *known = flag;
    }
  }
  return first;
}

const Flag& Flags::find(std::string_view name) const {
  const auto flag = std::ranges::find(table_, name, &Flag::name);
  ESTAFET_CHECK(flag != table_.end());
  return *flag;
}

bool Flags::given(std::string_view name) const { return values_.contains(find(name).name); }

std::vector<std::string> Flags::list(std::string_view name) const {
  const Flag& flag = find(name);
  if (const auto values = values_.find(name); values != values_.end()) return values->second;
  if (flag.default_value.empty()) return {};
  return {canonical_value(flag, flag.default_value)};
}

std::string Flags::text(std::string_view name) const {
  const std::vector<std::string> values = list(name);
  return values.empty() ? std::string() : values.front();
}

bool Flags::on(std::string_view name) const { return text(name) == "true"; }

int64_t Flags::size(std::string_view name) const { return parse_integer(text(name)).value_or(0); }

int Flags::integer(std::string_view name) const {
  const int64_t value = size(name);
  ESTAFET_CHECK(std::in_range<int>(value));
  return static_cast<int>(value);
}

double Flags::number(std::string_view name) const { return parse_number(text(name)).value_or(0); }

Json Flags::json(std::string_view name) const {
  const std::string value = text(name);
  return value.empty() ? Json::object() : parse_json(value, name);
}

void Flags::set(std::string_view name, std::string_view value) {
  const Flag& flag = find(name);
  std::string checked = canonical_value(flag, value);
  std::vector<std::string>& values = values_[flag.name];
  if (flag.kind != FlagKind::kList) values.clear();
  values.push_back(std::move(checked));
}

void Flags::erase(std::string_view name) { values_.erase(find(name).name); }

void Flags::note_ignored(std::initializer_list<const char*> names, std::string_view reason,
                         std::vector<std::string>& notices) const {
  for (const char* name : names) {
    if (given(name)) notices.push_back(fmt::format("--{} has no effect: {}", name, reason));
  }
}

void Flags::log_ignored(std::initializer_list<const char*> names, std::string_view reason) const {
  std::vector<std::string> notices;
  note_ignored(names, reason, notices);
  log_notices(notices);
}

std::vector<std::string> Flags::to_arguments(const FlagTable& table) const {
  std::vector<std::string> arguments;
  for (const Flag& flag : table) {
    const auto values = values_.find(flag.name);
    if (values == values_.end() || flag.support != FlagSupport::kWorks || !flag.variable.empty()) continue;
    for (const std::string& value : values->second) arguments.push_back("--" + flag.name + "=" + value);
  }
  return arguments;
}

void log_notices(std::span<const std::string> notices) {
  for (const std::string& notice : notices) log_warning("{}", notice);
}

}  // namespace estafet
