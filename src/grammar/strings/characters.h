#pragma once

#include <string_view>
#include <vector>

#include "grammar/effort.h"

namespace estafet::grammar {

inline constexpr char32_t kLastCharacter = 0x10ffff;

struct CharacterRange {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const CharacterRange&) const = default;
};

// In order, and none touches another.
using CharacterSet = std::vector<CharacterRange>;

CharacterSet character_set(std::vector<CharacterRange> ranges);
CharacterSet all_but(const CharacterSet& set);
bool holds_character(const CharacterSet& set, char32_t point);

CharacterSet in_either_case(const CharacterSet& set, Effort& effort);

// Those of \p{name}. Throws kInvalid for an unknown name.
CharacterSet with_property(std::string_view name, Effort& effort);

}  // namespace estafet::grammar
