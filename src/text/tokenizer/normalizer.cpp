#include <utf8proc.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/encodings.h"
#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/unicode.h"

namespace estafet::tokenizer {
namespace {

// SentencePiece's precompiled normalizer: a double-array trie from some characters to the text that replaces them.
class CharacterMap {
 public:
  // Throws Error.
  explicit CharacterMap(std::string_view bytes);

  std::string apply(std::string_view text) const;

 private:
  std::optional<std::string_view> find_shortest_prefix(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& result) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends with a zero
};

// A unit of the trie holds either a value, or a byte, a flag and the way to its children.
constexpr uint32_t kUnitIsValue = 1U << 31U;

constexpr uint32_t label_of_unit(uint32_t unit) { return unit & (kUnitIsValue | 0xffU); }
constexpr bool unit_ends_key(uint32_t unit) { return (unit & (1U << 8U)) != 0; }
constexpr uint32_t offset_of_unit(uint32_t unit) { return (unit >> 10U) << ((unit & (1U << 9U)) != 0 ? 8U : 0U); }

CharacterMap::CharacterMap(std::string_view bytes) {
  if (bytes.empty()) return;
  uint32_t trie_bytes = 0;
  if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (bytes.size() < sizeof trie_bytes + trie_bytes) fail(ErrorKind::kInvalid, "precompiled_charsmap is cut short");
  units_.resize(trie_bytes / sizeof(uint32_t));
  if (!units_.empty()) std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, units_.size() * sizeof(uint32_t));
  replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  size_t begin = 0;
  int32_t previous = 0;
  int32_t state = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = decode_utf8(text.substr(at));
    const auto point = static_cast<int32_t>(character.point);
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, point, &state)) {
      append_grapheme(text.substr(begin, at - begin), result);
      begin = at;
    }
    previous = point;
    at += character.length;
  }
  append_grapheme(text.substr(begin), result);
  // A damaged map may point into a character.
  return to_valid_utf8(result);
}

std::optional<std::string_view> CharacterMap::find_shortest_prefix(std::string_view text) const {
  size_t node = units_.empty() ? 0 : offset_of_unit(units_.front());
  for (const char byte : text.substr(0, text.find('\0'))) {
    const auto label = static_cast<unsigned char>(byte);
    node ^= label;
    if (node >= units_.size() || label_of_unit(units_[node]) != label) break;
    const uint32_t unit = units_[node];
    node ^= offset_of_unit(unit);
    if (!unit_ends_key(unit)) continue;
    if (node >= units_.size() || (units_[node] & ~kUnitIsValue) >= replacements_.size()) break;
    return replacements_.c_str() + (units_[node] & ~kUnitIsValue);
  }
  return std::nullopt;
}

// As in `tokenizers`, a short grapheme is replaced whole if it only starts with a key.
void CharacterMap::append_grapheme(std::string_view grapheme, std::string& result) const {
  constexpr size_t kLongestWhole = 5;
  if (const auto whole = grapheme.size() <= kLongestWhole ? find_shortest_prefix(grapheme) : std::nullopt) {
    result += *whole;
    return;
  }
  while (!grapheme.empty()) {
    const std::string_view character = grapheme.substr(0, decode_utf8(grapheme).length);
    result += find_shortest_prefix(character).value_or(character);
    grapheme.remove_prefix(character.size());
  }
}

// BERT's normalizer. It can drop control characters and accents, put spaces around ideographs, and lower the case.
class BertNormalizer {
 public:
  explicit BertNormalizer(const Json& config);

  std::string apply(std::string_view text) const;

 private:
  bool cleans_;
  bool spaces_ideographs_;
  bool lowers_;
  bool strips_accents_;
};

BertNormalizer::BertNormalizer(const Json& config)
    : cleans_(config.value("clean_text", true)),
      spaces_ideographs_(config.value("handle_chinese_chars", true)),
      lowers_(config.value("lowercase", true)),
      strips_accents_(config.value("strip_accents", Json()).is_null() ? lowers_
                                                                      : config.at("strip_accents").get<bool>()) {}

std::string BertNormalizer::apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const char32_t point = pop_character(text);
    if (cleans_ && is_unprintable(point)) continue;
    const bool apart = spaces_ideographs_ && is_ideograph(point);
    if (apart) result += ' ';
    append_utf8(result, cleans_ && is_white_space(point) ? U' ' : point);
    if (apart) result += ' ';
  }
  if (strips_accents_) result = without_accents(result);
  return lowers_ ? to_lowercase(result) : result;
}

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
  for (const Json* config : flatten_sequence(section, "normalizers")) {
    steps_.push_back(normalizer_step(*config));
    if (component_type(*config) == "Strip" && config->value("strip_left", false)) strips_left_ = true;
  }
}

bool Normalizer::strips_start_of(std::string_view text) const {
  return strips_left_ && trim_start(text).size() < text.size();
}

std::string Normalizer::apply(std::string_view stretch, bool is_first, bool is_last) const {
  std::string result(stretch);
  for (const Step& step : steps_) result = step(result, is_first, is_last);
  return result;
}

}  // namespace estafet::tokenizer
