#include "text/bpe/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/bpe/pattern.h"

namespace estafet::bpe {
namespace {

// `tokenizers` normalizes by Unicode 9, and so leaves later characters alone. These ranges hold all of those that a
// newer version would decompose, compose or reorder.
constexpr auto kAfterUnicode9 = std::to_array<std::pair<char32_t, char32_t>>({
    {0x7fd, 0x7fd},     {0x897, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},     {0xd3b, 0xd3c},
    {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},
    {0xa7f1, 0xa7f4},   {0xa82c, 0xa82c},   {0xab69, 0xab69},   {0x105c0, 0x105ff}, {0x10780, 0x107bf},
    {0x10d00, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11380, 0x113ff}, {0x1145e, 0x1145e},
    {0x11800, 0x11aff}, {0x11d00, 0x11fff}, {0x16100, 0x1613f}, {0x16d40, 0x16d7f}, {0x16ff0, 0x16ff1},
    {0x1ccd6, 0x1ccf9}, {0x1e030, 0x1e6ff}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
});

bool is_after_unicode_9(char32_t point) {
  const auto* range = std::ranges::lower_bound(kAfterUnicode9, point, {}, &std::pair<char32_t, char32_t>::second);
  return range != kAfterUnicode9.end() && range->first <= point;
}

void append_decomposed(std::vector<int32_t>& points, char32_t point, NormalForm form) {
  std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(point), parts.data(), parts.size(), options, nullptr);
  ESTAFET_CHECK(count >= 0 && count <= std::ssize(parts));
  points.insert(points.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering is quadratic in a run of marks.
void order_marks(std::vector<int32_t>& points) {
  const auto combining_class = [](int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run + 1, points.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
}

void flush_decomposed(std::vector<int32_t>& points, NormalForm form, std::string& text) {
  order_marks(points);
  if (form.composed && points.size() > 1) {
    constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), kOptions));
  }
  for (const int32_t point : points) append_utf8(text, point);
  points.clear();
}

bool is_word_character(char32_t point) {
  static const Pattern kWord = Pattern::regex(fmt::format("[{}]", kWordCharacters));
  std::string character;
  append_utf8(character, point);
  return kWord.matches(character);
}

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> points;
  while (!text.empty()) {
    // An ASCII character can change only if a mark follows it.
    const bool plain = is_ascii(text[0]) && (text.size() == 1 || is_ascii(text[1]));
    const char32_t point = pop_character(text);
    if (plain || is_after_unicode_9(point)) {
      if (!points.empty()) flush_decomposed(points, form, result);
      append_utf8(result, point);
    } else {
      append_decomposed(points, point, form);
    }
  }
  flush_decomposed(points, form, result);
  return result;
}

std::string to_lowercase(std::string_view text) {
  constexpr char32_t kCapitalIWithDot = 0x130;
  constexpr char32_t kCombiningDot = 0x307;
  std::string result;
  while (!text.empty()) {
    const char32_t point = pop_character(text);
    append_utf8(result, utf8proc_tolower(static_cast<int32_t>(point)));
    if (point == kCapitalIWithDot) append_utf8(result, kCombiningDot);
  }
  return result;
}

bool is_white_space(char32_t point) {
  if ((point >= '\t' && point <= '\r') || point == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(point));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_numeric(char32_t point) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(point));
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

std::string_view trim_start(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(pop_character(rest));) text = rest;
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(pop_last_character(rest));) text = rest;
  return text;
}

bool starts_with_word_character(std::string_view text) {
  return !text.empty() && is_word_character(pop_character(text));
}

bool ends_with_word_character(std::string_view text) {
  return !text.empty() && is_word_character(pop_last_character(text));
}

}  // namespace estafet::bpe
