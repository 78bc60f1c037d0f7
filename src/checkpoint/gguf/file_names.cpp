#include "checkpoint/gguf/file_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/weight_files.h"

namespace estafet::gguf {
namespace {

struct SplitName {
  std::string stem;
  int parts = 0;  // 0 if the name has no numbers

  std::string part(int number) const { return fmt::format("{}-{:05}-of-{:05}{}", stem, number, parts, kGgufExtension); }
};

SplitName parse_split_name(const std::string& name) {
  constexpr std::string_view kEnding = "-00001-of-00002.gguf";
  if (name.size() > kEnding.size()) {
    const size_t start = name.size() - kEnding.size();
    const auto digits = [&](size_t at) { return parse_exactly<int>(name.substr(start + at, 5)).value_or(0); };
    SplitName split{name.substr(0, start), digits(10)};
    if (digits(1) >= 1 && digits(1) <= split.parts && split.part(digits(1)) == name) return split;
  }
  return {name.substr(0, name.rfind('.'))};
}

std::string lower_case_stem(const std::string& name) {
  return to_lower_case(parse_split_name(name.substr(name.rfind('/') + 1)).stem);
}

bool is_companion(const std::string& name) {
  const std::string stem = lower_case_stem(name);
  return stem.find("mmproj") != std::string::npos || stem.starts_with("imatrix") || stem.ends_with(".imatrix") ||
         stem.starts_with("mtp-");
}

// An underscore goes on with a type's name, so Q4_K is no word of Q4_K_M.
bool names_type(const std::string& name, const std::string& type) {
  const std::string text = "/" + to_lower_case(name);
  for (size_t at = text.find(type, 1); at != std::string::npos; at = text.find(type, at + 1)) {
    const size_t end = at + type.size();
    if (text.find_first_of("/-._", at - 1) == at - 1 && text.find_first_of("/-.", end) == end) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> part_names(const std::string& name) {
  const SplitName split = parse_split_name(name);
  if (split.parts == 0) return {name};
  std::vector<std::string> names;
  names.reserve(split.parts);
  for (int number = 1; number <= split.parts; ++number) names.push_back(split.part(number));
  return names;
}

std::vector<std::string> models_among(std::span<const std::string> names) {
  std::set<std::string> models;
  for (const std::string& name : names) {
    if (!name.ends_with(kGgufExtension) || is_companion(name)) continue;
    const SplitName split = parse_split_name(name);
    models.insert(split.parts == 0 ? name : split.part(1));
  }
  return {models.begin(), models.end()};
}

std::vector<std::string> WantedModel::usual_names() const {
  constexpr std::string_view kSuffix = "-gguf";
  std::string stem = repository.substr(repository.find('/') + 1);
  if (to_lower_case(stem).ends_with(kSuffix)) stem.resize(stem.size() - kSuffix.size());
  const std::string ending = quantization + std::string(kGgufExtension);
  return {stem + "-" + ending, to_lower_case(stem + "-" + ending), stem + "." + ending,
          to_lower_case(stem) + "." + ending};
}

// Some repositories have a model both whole and in parts, and then the shorter name is the whole one.
std::optional<std::string> WantedModel::find_usual(std::span<const std::string> names) const {
  std::vector<std::string> models = models_among(names);
  std::ranges::stable_sort(models, {}, [](const std::string& name) { return name.size(); });
  for (const std::string& usual : usual_names()) {
    const auto found = std::ranges::find(models, lower_case_stem(usual), lower_case_stem);
    if (found != models.end()) return *found;
  }
  return {};
}

std::optional<std::string> WantedModel::find(std::span<const std::string> names) const {
  if (auto usual = find_usual(names)) return usual;
  std::vector<std::string> models = models_among(names);
  std::erase_if(models, [&](const std::string& name) { return !names_type(name, to_lower_case(quantization)); });
  if (models.size() > 1) {
    fail(ErrorKind::kInvalid, "{0} has several models in {1}; name one as {0}/FILE: {2}", repository, quantization,
         fmt::join(models, ", "));
  }
  return models.empty() ? std::nullopt : std::optional(models.front());
}

}  // namespace estafet::gguf
