#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

bool is_ascii_digit(char character) { return character >= '0' && character <= '9'; }
bool is_name_character(char32_t point) { return point == '_' || is_alphanumeric(point); }

// Jinja reads every kind of line end as "\n", and drops one at the very end.
std::string normalize_line_ends(std::string_view source) {
  std::string text;
  for (size_t index = 0; index < source.size(); ++index) {
    if (source.substr(index, 2) == "\r\n") continue;
    text += source[index] == '\r' ? '\n' : source[index];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// The length of "{% name" and the white space after it at the start of `text`, or zero.
size_t match_tag_name(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
  rest = strip_spaces(rest, Side::kLeft);
  if (!rest.starts_with(name)) return 0;
  rest = strip_spaces(rest.substr(name.size()), Side::kLeft);
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text(find_opening());
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t length = match_tag_name(rest_, "raw")) {
        read_raw(length);
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view advance(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }
  void skip_spaces() { advance(rest_.size() - strip_spaces(rest_, Side::kLeft).size()); }
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  size_t find_opening() const {
    size_t position = rest_.find('{');
    while (position != std::string_view::npos &&
           std::string_view("{%#").find(peek(position + 1)) == std::string::npos) {
      position = rest_.find('{', position + 1);
    }
    return std::min(position, rest_.size());
  }

  // The tag that follows the text decides how its end is trimmed.
  void read_text(size_t length) {
    std::string_view text = rest_.substr(0, length);
    const char modifier = peek(length + 2);
    if (modifier == '-') {
      text = strip_spaces(text, Side::kRight);
    } else if (length < rest_.size() && modifier != '+' && peek(length + 1) != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = last_line > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && strip_spaces(text.substr(last_line), Side::kLeft).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(TokenKind::kText, text);
    advance(length);
  }

  void skip_opening() { advance(peek(2) == '-' || peek(2) == '+' ? 3 : 2); }

  bool skip_closing(std::string_view closing, bool trims_line_end) {
    const char modifier = peek(0) == '-' || (peek(0) == '+' && closing != "}}") ? peek(0) : '\0';
    const size_t start = modifier != '\0' ? 1 : 0;
    if (!rest_.substr(start).starts_with(closing)) return false;
    advance(start + closing.size());
    if (modifier == '-') skip_spaces();
    if (modifier == '\0' && trims_line_end) skip("\n");
    return true;
  }

  void skip_comment() {
    const int line = line_;
    skip_opening();
    while (!skip_closing("#}", true)) {
      if (advance(1).empty()) fail_syntax(line, "a comment is not closed");
    }
  }

  void read_raw(size_t opening_length) {
    advance(opening_length);
    skip_closing("%}", false);
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && match_tag_name(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == std::string_view::npos) fail_syntax(line_, "'raw' has no 'endraw'");
    read_text(end);
    advance(match_tag_name(rest_, "endraw"));
    skip_closing("%}", true);
  }

  void read_tag() {
    const bool is_output = peek(1) == '{';
    const std::string_view closing = is_output ? "}}" : "%}";
    const int first_line = line_;
    emit(is_output ? TokenKind::kOutputStart : TokenKind::kTagStart, rest_.substr(0, 2));
    skip_opening();
    open_braces_ = 0;
    for (skip_spaces(); !rest_.empty(); skip_spaces()) {
      const int line = line_;
      if (open_braces_ <= 0 && skip_closing(closing, !is_output)) {
        tokens_.push_back({is_output ? TokenKind::kOutputEnd : TokenKind::kTagEnd, std::string(closing), line});
        return;
      }
      read_token();
    }
    fail_syntax(first_line, fmt::format("a tag is not closed by '{}'", closing));
  }

  void read_token() {
    if (is_ascii_digit(peek(0))) return read_number();
    if (peek(0) == '\'' || peek(0) == '"') return read_string();
    if (const size_t length = name_length(); length > 0) return emit(TokenKind::kName, advance(length));
    for (const std::string_view pair : {"//", "**", "==", "!=", ">=", "<="}) {
      if (skip(pair)) return emit(TokenKind::kSymbol, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek(0)) == std::string_view::npos) {
      fail_syntax(line_, fmt::format("unexpected character '{}'", rest_.substr(0, decode_utf8(rest_).length)));
    }
    if (peek(0) == '{') ++open_braces_;
    if (peek(0) == '}') --open_braces_;
    emit(TokenKind::kSymbol, advance(1));
  }

  size_t name_length() const {
    std::string_view after = rest_;
    for (std::string_view next = rest_; !next.empty() && is_name_character(pop_character(next));) after = next;
    return rest_.size() - after.size();
  }

  size_t digits_end(size_t offset) const {
    while (is_ascii_digit(peek(offset)) || (peek(offset) == '_' && is_ascii_digit(peek(offset + 1)))) ++offset;
    return offset;
  }

  void read_number() {
    size_t length = digits_end(0);
    if (peek(0) == '0' && std::string_view("xXoObB").find(peek(1)) != std::string_view::npos) {
      length = name_length();
    } else if (tokens_.back().kind != TokenKind::kSymbol || tokens_.back().text != ".") {
      if (peek(length) == '.' && is_ascii_digit(peek(length + 1))) length = digits_end(length + 1);
      const size_t exponent = length + (peek(length + 1) == '-' || peek(length + 1) == '+' ? 2 : 1);
      if ((peek(length) == 'e' || peek(length) == 'E') && is_ascii_digit(peek(exponent))) length = digits_end(exponent);
    }
    emit(TokenKind::kNumber, advance(length));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    Token token{TokenKind::kString, "", line_};
    const std::string_view quote = advance(1);
    while (!skip(quote)) {
      if (rest_.empty()) fail_syntax(token.line, "a string is not closed");
      if (skip("\\")) {
        read_escape(token.text);
      } else {
        token.text += advance(1);
      }
    }
    tokens_.push_back(std::move(token));
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t letter = kLetters.find(peek(0)); letter != std::string_view::npos) {
      text += kMeanings[letter];
      advance(1);
    } else if (const size_t kind = std::string_view("xuU").find(peek(0)); kind != std::string_view::npos) {
      advance(1);
      append_utf8(text, read_code(size_t{2} << kind, 16));
    } else if (peek(0) >= '0' && peek(0) <= '7') {
      append_utf8(text, read_code(3, 8));
    } else if (!skip("\n")) {
      text += '\\';
    }
  }

  char32_t read_code(size_t most_digits, int base) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const auto length = static_cast<size_t>(end - digits.data());
    if (base == 16 && length < most_digits) fail_syntax(line_, "an escape has too few digits");
    advance(length);
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  // Inside a dict, "}}" does not close the tag.
  int open_braces_ = 0;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(normalize_line_ends(to_valid_utf8(source))).run(); }

void fail_syntax(int line, std::string_view problem) { fail(ErrorKind::kInvalid, "line {}: {:.300}", line, problem); }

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
