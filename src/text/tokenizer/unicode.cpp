#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/tokenizer/pattern.h"

namespace estafet::tokenizer {
namespace {

using PointRange = std::pair<char32_t, char32_t>;

// `tokenizers` normalizes by Unicode 9, and so leaves later characters alone. These ranges hold all of those that a
// newer version would decompose, compose or reorder.
constexpr auto kAfterUnicode9 = std::to_array<PointRange>({
    {0x7fd, 0x7fd},     {0x897, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},     {0xd3b, 0xd3c},
    {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},
    {0xa7f1, 0xa7f4},   {0xa82c, 0xa82c},   {0xab69, 0xab69},   {0x105c0, 0x105ff}, {0x10780, 0x107bf},
    {0x10d00, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x11380, 0x113ff}, {0x1145e, 0x1145e},
    {0x11800, 0x11aff}, {0x11d00, 0x11fff}, {0x16100, 0x1613f}, {0x16d40, 0x16d7f}, {0x16ff0, 0x16ff1},
    {0x1ccd6, 0x1ccf9}, {0x1e030, 0x1e6ff}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9},
});

// `tokenizers` takes BERT's categories from Unicode 8. These ranges hold all the marks, punctuation and format
// characters that have come since, and no older ones.
constexpr auto kAfterUnicode8 = std::to_array<PointRange>({
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x1886},   {0x1abf, 0x1aeb},   {0x1b4e, 0x1b4f},   {0x1b7d, 0x1b7f},   {0x1df6, 0x1dfb},
    {0x2e43, 0x2e5d},   {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},
    {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241},
    {0x1133b, 0x1133b}, {0x113bb, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff},
    {0x12ff1, 0x1612f}, {0x16d6d, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e6f5},
    {0x1e944, 0x1e95f},
});

constexpr auto kIdeographs = std::to_array<PointRange>({
    {0x3400, 0x4dbf},
    {0x4e00, 0x9fff},
    {0xf900, 0xfaff},
    {0x20000, 0x2a6df},
    {0x2a700, 0x2b81f},
    {0x2b920, 0x2ceaf},
    {0x2f800, 0x2fa1f},
});

bool lies_in(std::span<const PointRange> ranges, char32_t point) {
  if (point < ranges.front().first) return false;
  const auto range = std::ranges::lower_bound(ranges, point, {}, &PointRange::second);
  return range != ranges.end() && range->first <= point;
}

// Exact only for nonspacing marks, punctuation, and control, format and private characters.
utf8proc_category_t category_in_unicode_8(char32_t point) {
  if (point == 0x166d || point == 0x111c9) return UTF8PROC_CATEGORY_PO;
  if (point == 0x1734 || point == 0x1171e) return UTF8PROC_CATEGORY_MN;
  if (lies_in(kAfterUnicode8, point)) return UTF8PROC_CATEGORY_CN;
  return utf8proc_category(static_cast<int32_t>(point));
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
    if (plain || lies_in(kAfterUnicode9, point)) {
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

std::string without_accents(std::string_view text) {
  const std::string decomposed = to_normal_form(text, {});
  std::string result;
  result.reserve(decomposed.size());
  for (std::string_view rest = decomposed; !rest.empty();) {
    const char32_t point = pop_character(rest);
    if (category_in_unicode_8(point) != UTF8PROC_CATEGORY_MN) append_utf8(result, point);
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

bool is_ideograph(char32_t point) { return lies_in(kIdeographs, point); }

bool is_unprintable(char32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return false;
  const utf8proc_category_t category = category_in_unicode_8(point);
  return point == kReplacementCharacter || (category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO);
}

bool is_bert_punctuation(char32_t point) {
  if (point < 0x80) return std::ispunct(static_cast<int>(point)) != 0;
  const utf8proc_category_t category = category_in_unicode_8(point);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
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

}  // namespace estafet::tokenizer
