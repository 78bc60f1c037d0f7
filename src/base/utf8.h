#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace estafet {

inline constexpr char32_t kReplacementCharacter = 0xfffd;

struct Utf8Character {
  char32_t point = kReplacementCharacter;
  size_t length = 1;
  bool valid = false;
  // The text ends inside a sequence that more bytes could still complete.
  bool truncated = false;
};

// The first character of `text`, which is not empty. An invalid sequence spans its longest valid prefix, as in
// Python's and Rust's lossy decoders.
Utf8Character decode_utf8(std::string_view text);

// Each removes one character from `text`, which is not empty.
char32_t pop_character(std::string_view& text);
char32_t pop_last_character(std::string_view& text);

// Surrogates and values past U+10FFFF become U+FFFD.
void append_utf8(std::string& text, char32_t point);

// `bytes` with each invalid sequence replaced by U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

// The number of code points in valid UTF-8.
size_t count_characters(std::string_view text);

}  // namespace estafet
