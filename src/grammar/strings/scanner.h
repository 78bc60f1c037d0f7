#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "grammar/strings/language.h"

namespace estafet::grammar {

// Follows the bytes of a text in a Language: UTF-8 and, inside a JSON string, escapes too.
class Scanner {
 public:
  // False if no text goes on so, and the scanner is then of no further use.
  bool advance(const Language& language, bool escapes, uint8_t byte);

  const Language::Place& place() const { return place_; }
  bool is_inside_character() const { return awaits_ != Awaits::kCharacter; }

 private:
  enum class Awaits : uint8_t { kCharacter, kContinuation, kEscape, kDigit, kSecondBackslash, kSecondU, kSecondDigit };

  bool take_utf8(const Language& language, uint8_t byte);
  bool take_escape(const Language& language, uint8_t byte);
  bool take_digit(const Language& language, uint8_t byte);
  bool may_escape(const Language& language) const;
  bool end_character(const Language& language, char32_t point);

  Language::Place place_;
  char32_t bits_ = 0;   // of the character so far
  char32_t floor_ = 0;  // the least that so many bytes may spell, or the first character of a surrogate's block
  uint8_t missing_ = 0;
  Awaits awaits_ = Awaits::kCharacter;
};

// The characters that whole escapes and plain bytes stand for.
std::string without_escapes(std::string_view text);

}  // namespace estafet::grammar
