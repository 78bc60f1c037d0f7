#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace estafet::jinja {

inline constexpr size_t kMaxTemplateBytes = size_t{256} << 10U;
// Blocks and brackets inside one another.
inline constexpr int kMaxNesting = 64;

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

// The parsers' place in a template. A "word" is a name or a symbol, never the content of a string.
class TokenCursor {
 public:
  // One level of blocks or brackets. Throws past kMaxNesting, which bounds the parsers' recursion.
  class Nested {
   public:
    explicit Nested(TokenCursor& cursor);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --cursor_.nesting_; }

   private:
    TokenCursor& cursor_;
  };

  explicit TokenCursor(std::span<const Token> tokens) : tokens_(tokens) {}

  const Token& peek(size_t ahead = 0) const;
  int line() const { return peek().line; }
  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const;

  const Token& next();
  bool skip(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view description);
  std::string_view expect_name() { return expect(TokenKind::kName, "a name").text; }
  [[noreturn]] void fail_expected(std::string_view description) const;

 private:
  std::span<const Token> tokens_;
  size_t position_ = 0;
  int nesting_ = 0;
};

}  // namespace estafet::jinja
