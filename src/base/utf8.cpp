#include "base/utf8.h"

#include <algorithm>

namespace estafet {
namespace {

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

}  // namespace

Utf8Character decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {.point = lead, .length = 1, .valid = true};
  if (lead < 0xc2 || lead > 0xf4) return {};
  const size_t length = 2 + static_cast<size_t>(lead >= 0xe0) + static_cast<size_t>(lead >= 0xf0);
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = 0x80;
  unsigned high = 0xbf;
  if (lead == 0xe0) low = 0xa0;
  if (lead == 0xf0) low = 0x90;
  if (lead == 0xed) high = 0x9f;
  if (lead == 0xf4) high = 0x8f;
  char32_t point = lead & (0x7fU >> length);
  for (size_t at = 1; at < length; ++at) {
    if (at == text.size()) return {.length = at, .truncated = true};
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte < low || byte > high) return {.length = at};
    point = (point << 6U) | (byte & 0x3fU);
    low = 0x80;
    high = 0xbf;
  }
  return {.point = point, .length = length, .valid = true};
}

char32_t pop_character(std::string_view& text) {
  const Utf8Character character = decode_utf8(text);
  text.remove_prefix(character.length);
  return character.point;
}

char32_t pop_last_character(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  const char32_t point = decode_utf8(text.substr(start)).point;
  text = text.substr(0, start);
  return point;
}

void append_utf8(std::string& text, char32_t point) {
  if (point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) point = kReplacementCharacter;
  if (point < 0x80) {
    text += static_cast<char>(point);
    return;
  }
  unsigned trailing = 1 + static_cast<unsigned>(point >= 0x800) + static_cast<unsigned>(point >= 0x10000);
  text += static_cast<char>((0xff80U >> trailing) | (point >> (6 * trailing)));
  while (trailing-- > 0) text += static_cast<char>(0x80U | ((point >> (6 * trailing)) & 0x3fU));
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) append_utf8(text, pop_character(bytes));
  return text;
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, [](char byte) { return is_continuation(byte); });
}

}  // namespace estafet
