#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/counts.h"
#include "grammar/effort.h"
#include "grammar/strings/characters.h"

namespace estafet::grammar {

inline constexpr size_t kMaxPatternBytes = 4096;

// A regular expression.
struct Pattern {
  enum class Kind : uint8_t {
    kSequence,
    kChoice,
    kCharacter,
    kRepeat,
    kStart,
    kEnd,
    kWordBoundary,
    kLookahead,
  };

  Kind kind = Kind::kSequence;
  std::vector<Pattern> parts;
  CharacterSet characters;
  Counts counts;
  bool negated = false;  // a boundary or a lookahead
};

// Reads ECMAScript's syntax, and Python's where the two do not clash. Throws kInvalid with the cause.
Pattern parse_pattern(std::string_view text, Effort& effort);

// For exactly this text, which is UTF-8.
Pattern literal_pattern(std::string_view text);

const CharacterSet& word_characters();

}  // namespace estafet::grammar
