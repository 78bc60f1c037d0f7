#include "text/jinja/token_cursor.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace estafet::jinja {

TokenCursor::Nested::Nested(TokenCursor& cursor) : cursor_(cursor) {
  if (cursor.nesting_ == kMaxNesting) {
    fail(ErrorKind::kTooLarge, "line {}: nesting is deeper than the limit of {} levels", cursor.line(), kMaxNesting);
  }
  ++cursor.nesting_;
}

const Token& TokenCursor::peek(size_t ahead) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

bool TokenCursor::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

const Token& TokenCursor::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool TokenCursor::skip(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void TokenCursor::expect(std::string_view word) {
  if (!skip(word)) fail_expected(fmt::format("'{}'", word));
}

const Token& TokenCursor::expect(TokenKind kind, std::string_view description) {
  if (!at(kind)) fail_expected(description);
  return next();
}

void TokenCursor::fail_expected(std::string_view description) const {
  if (at(TokenKind::kEnd)) fail_syntax(line(), fmt::format("expected {} before the template ends", description));
  fail_syntax(line(), fmt::format("expected {}, not '{}'", description, peek().text));
}

}  // namespace estafet::jinja
