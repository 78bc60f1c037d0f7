#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "text/jinja/lexer.h"

namespace estafet::jinja {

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
