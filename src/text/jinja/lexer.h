#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace estafet::jinja {

enum class TokenKind : uint8_t {
  kText,
  kOutputStart,
  kOutputEnd,
  kTagStart,
  kTagEnd,
  kName,
  kString,
  kNumber,
  kSymbol,
  kEnd,
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  // For a string, its value.
  std::string text;
  int line = 0;
};

// Cuts a template into tokens, the last of them kEnd. Trims white space as trim_blocks and lstrip_blocks do.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_syntax(int line, std::string_view problem);

}  // namespace estafet::jinja
