#include "cli/flags/flags.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/flags/flag_value.h"

namespace estafet {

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
