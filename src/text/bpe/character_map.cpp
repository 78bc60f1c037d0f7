#include "text/bpe/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "base/error.h"
#include "base/utf8.h"

namespace estafet::bpe {
namespace {

// A unit of the trie holds either a value, or a byte, a flag and the way to its children.
constexpr uint32_t kUnitIsValue = 1U << 31U;

constexpr uint32_t label_of_unit(uint32_t unit) { return unit & (kUnitIsValue | 0xffU); }
constexpr bool unit_ends_key(uint32_t unit) { return (unit & (1U << 8U)) != 0; }
constexpr uint32_t offset_of_unit(uint32_t unit) { return (unit >> 10U) << ((unit & (1U << 9U)) != 0 ? 8U : 0U); }

}  // namespace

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

}  // namespace estafet::bpe
