#include "grammar/strings/characters.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>
#include <string>

#include "base/utf8.h"

namespace estafet::grammar {
namespace {

const std::string& every_character() {
  static const std::string text = [] {
    std::string all;
    for (char32_t point = 0; point <= kLastCharacter; ++point) {
      if (point < 0xd800 || point > 0xdfff) append_utf8(all, point);
    }
    return all;
  }();
  return text;
}

}  // namespace

CharacterSet character_set(std::vector<CharacterRange> ranges) {
  std::ranges::sort(ranges);
  CharacterSet set;
  for (const CharacterRange& range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharacterSet all_but(const CharacterSet& set) {
  CharacterSet others;
  char32_t next = 0;
  for (const CharacterRange& range : set) {
    if (range.first > next) others.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) others.push_back({next, kLastCharacter});
  return others;
}

bool holds_character(const CharacterSet& set, char32_t point) {
  const auto range = std::ranges::lower_bound(set, point, {}, &CharacterRange::last);
  return range != set.end() && range->first <= point;
}

CharacterSet in_either_case(const CharacterSet& set, Effort& effort) {
  constexpr char32_t kLastCased = 0x1e943;
  std::vector<CharacterRange> ranges = set;
  for (const CharacterRange& range : set) {
    for (char32_t point = range.first; point <= std::min(range.last, kLastCased); ++point) {
      effort.spend(2);
      const auto given = static_cast<int32_t>(point);
      for (const char32_t other : {utf8proc_tolower(given), utf8proc_toupper(given)}) {
        if (other != point) ranges.push_back({other, other});
      }
    }
  }
  return character_set(std::move(ranges));
}

// PCRE2 has Unicode's tables, and shows them only by matching.
CharacterSet with_property(std::string_view name, Effort& effort) {
  effort.spend(kLastCharacter);
  const std::string pattern = fmt::format("\\p{{{}}}++", name);
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) fail(ErrorKind::kInvalid, "the Unicode property '{:.40}' is not known", name);
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  const std::string_view all = every_character();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  CharacterSet set;
  for (size_t at = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(all.data()), all.size(), at,
                                  PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;
       at = bounds[1]) {
    std::string_view run = all.substr(bounds[0], bounds[1] - bounds[0]);
    const char32_t first = decode_utf8(run).point;
    set.push_back({first, pop_last_character(run)});
  }
  return set;
}

}  // namespace estafet::grammar
