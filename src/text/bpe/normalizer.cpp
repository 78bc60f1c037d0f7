#include "text/bpe/normalizer.h"

#include "base/json.h"
#include "text/bpe/components.h"
#include "text/bpe/pattern.h"
#include "text/bpe/unicode.h"

namespace estafet::bpe {
namespace {

Normalizer::Step normalizer_step(const Json& config) {
  const std::string type = component_type(config);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type.starts_with("NFK"), .composed = type.ends_with('C')};
    return [form](std::string_view text) { return to_normal_form(text, form); };
  }
  if (type == "Lowercase") return to_lowercase;
  if (type == "Prepend") {
    return [prefix = config.at("prepend").get<std::string>()](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::from_json(config.at("pattern")), content = config.at("content").get<std::string>()](
               std::string_view text) { return pattern.replace_all(text, content); };
  }
  if (type == "Strip") {
    return
        [left = config.value("strip_left", false), right = config.value("strip_right", false)](std::string_view text) {
          if (left) text = trim_start(text);
          return std::string(right ? trim_end(text) : text);
        };
  }
  refuse_component(config, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip");
}

}  // namespace

Normalizer::Normalizer(const Json& section) {
  for (const Json* config : flatten_sequence(section, "normalizers")) steps_.push_back(normalizer_step(*config));
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) result = step(result);
  return result;
}

}  // namespace estafet::bpe
