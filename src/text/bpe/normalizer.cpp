#include "text/bpe/normalizer.h"

#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/bpe/bert_rules.h"
#include "text/bpe/character_map.h"
#include "text/bpe/components.h"
#include "text/bpe/pattern.h"
#include "text/bpe/unicode.h"

namespace estafet::bpe {
namespace {

// For a rule that treats the ends of a text like the rest.
template <typename Rule>
Normalizer::Step anywhere(Rule rule) {
  return
      [rule = std::move(rule)](std::string_view text, bool /*is_first*/, bool /*is_last*/) { return rule.apply(text); };
}

Normalizer::Step normalizer_step(const Json& config) {
  const std::string type = component_type(config);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type.starts_with("NFK"), .composed = type.ends_with('C')};
    return [form](std::string_view text, bool /*is_first*/, bool /*is_last*/) { return to_normal_form(text, form); };
  }
  if (type == "Lowercase") {
    return [](std::string_view text, bool /*is_first*/, bool /*is_last*/) { return to_lowercase(text); };
  }
  if (type == "Prepend") {
    return [prefix = config.at("prepend").get<std::string>()](std::string_view text, bool is_first, bool /*is_last*/) {
      return text.empty() || !is_first ? std::string(text) : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return
        [pattern = Pattern::from_json(config.at("pattern")), content = config.at("content").get<std::string>()](
            std::string_view text, bool /*is_first*/, bool /*is_last*/) { return pattern.replace_all(text, content); };
  }
  if (type == "Strip") {
    return [left = config.value("strip_left", false), right = config.value("strip_right", false)](
               std::string_view text, bool is_first, bool is_last) {
      if (left && is_first) text = trim_start(text);
      return std::string(right && is_last ? trim_end(text) : text);
    };
  }
  if (type == "BertNormalizer") return anywhere(BertNormalizer(config));
  if (type == "Precompiled") {
    const Json& map = config.at("precompiled_charsmap");
    const std::optional<std::string> bytes = from_base64(map.is_null() ? "" : map.get<std::string>());
    if (!bytes) fail(ErrorKind::kInvalid, "precompiled_charsmap is not base64");
    return anywhere(CharacterMap(*bytes));
  }
  refuse_component(config, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip, BertNormalizer and Precompiled");
}

}  // namespace

Normalizer::Normalizer(const Json& section) {
  for (const Json* config : flatten_sequence(section, "normalizers")) steps_.push_back(normalizer_step(*config));
}

std::string Normalizer::apply(std::string_view stretch, bool is_first, bool is_last) const {
  std::string result(stretch);
  for (const Step& step : steps_) result = step(result, is_first, is_last);
  return result;
}

}  // namespace estafet::bpe
