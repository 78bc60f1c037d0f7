#include "text/bpe/components.h"

#include <cstdint>

#include "base/error.h"
#include "base/json.h"

namespace estafet::bpe {

std::vector<const Json*> flatten_sequence(const Json& section, const char* list_key) {
  constexpr size_t kMaxComponents = 64;
  if (section.is_null()) return {};
  if (component_type(section) != "Sequence") return {&section};
  std::vector<const Json*> components;
  for (const Json& member : section.at(list_key)) {
    for (const Json* component : flatten_sequence(member, list_key)) components.push_back(component);
    if (components.size() > kMaxComponents) fail(ErrorKind::kTooLarge, "more than {} components", kMaxComponents);
  }
  return components;
}

std::string component_type(const Json& component) { return component.at("type").get<std::string>(); }

void refuse_component(const Json& component, std::string_view supported) {
  fail(ErrorKind::kUnsupported, "type '{}' is not supported; Estafet reads {}", component_type(component), supported);
}

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  unsigned bit_count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = (bits << 6U) | value;
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    bytes += static_cast<char>(bits >> bit_count);
  }
  return bytes;
}

Metaspace::Metaspace(const Json& config)
    : replacement(config.at("replacement").get<std::string>()), split(config.value("split", true)) {
  const std::string scheme =
      config.value("prepend_scheme", config.value("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail(ErrorKind::kInvalid, "prepend_scheme is '{}', not always, first or never", scheme);
  }
  prepend_to_first = scheme != "never";
  prepend_to_others = scheme == "always";
}

}  // namespace estafet::bpe
