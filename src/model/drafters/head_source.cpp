#include "model/drafters/head_source.h"

#include <algorithm>
#include <array>
#include <string>

namespace estafet {

std::string_view name_of(HeadMethod method) {
  constexpr auto kNames = std::to_array<std::string_view>({"mtp", "eagle", "eagle3", "dflash"});
  return kNames.at(static_cast<size_t>(method));
}

std::optional<HeadMethod> declared_head_method(const Settings& settings) {
  settings.require_text("speculators_model_type", {"eagle3", "dflash"});
  const std::optional<std::string> type = settings.text("speculators_model_type");
  const auto is_named = [architectures = settings.texts("architectures")](std::string_view piece) {
    return std::ranges::any_of(architectures, [&](const std::string& name) { return name.find(piece) != name.npos; });
  };
  if (type == "dflash" || settings.has("dflash_config") || is_named("DFlash")) return HeadMethod::kDflash;
  if (type == "eagle3" || settings.has("draft_vocab_size") || is_named("Eagle3")) return HeadMethod::kEagle3;
  return is_named("Eagle") ? std::optional(HeadMethod::kEagle) : std::nullopt;
}

}  // namespace estafet
