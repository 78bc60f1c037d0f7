#include "grammar/rules.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "base/error.h"

namespace estafet::grammar {
namespace {

// xgrammar wires a quantifier to its operand's own first and last states, so (\.[0-9]+)? would match "12". Empty groups
// around each group give it states that lead nowhere else.
std::string with_padded_groups(std::string_view pattern) {
  constexpr std::string_view kIgnoreCase = "(?i)";
  std::string padded(pattern.starts_with(kIgnoreCase) ? kIgnoreCase : "");
  bool in_class = false;
  bool escaped = false;
  for (const char byte : pattern.substr(padded.size())) {
    const bool is_syntax = !escaped && !in_class;
    if (is_syntax && byte == '(') padded += "(()";
    padded += byte;
    if (is_syntax && byte == ')') padded += "())";
    if (!escaped) in_class = in_class ? byte != ']' : byte == '[';
    escaped = !escaped && byte == '\\';
  }
  return padded;
}

}  // namespace

std::string Rules::add(const std::string& body) {
  const auto [place, is_new] = names_.try_emplace(body);
  if (is_new) define(place->second = reserve(), body);
  return place->second;
}

std::string Rules::add_recursive(const std::string& body) {
  const auto [place, is_new] = names_.try_emplace(body);
  if (!is_new) return place->second;
  const std::string& name = place->second = reserve();
  std::string text = body;
  for (size_t at = 0; (at = text.find(kItself, at)) != std::string::npos;) text.replace(at, kItself.size(), name);
  define(name, text);
  return name;
}

std::string Rules::reserve() { return fmt::format("estafet_{}", count_++); }

void Rules::define(std::string_view name, std::string_view body) {
  text_ += fmt::format("{} ::= {}\n", name, body);
  check_size();
}

std::string Rules::add_pattern(std::string_view pattern, bool in_json_string) {
  if (pattern.size() > kMaxPatternBytes) {
    fail(ErrorKind::kInvalid, "a pattern has {} bytes; the limit is {}", pattern.size(), kMaxPatternBytes);
  }
  // With any flag, a dot stops at a newline as it does elsewhere.
  return add(
      fmt::format(R"(Regex({}, json_string={}, flags="u"))", literal(with_padded_groups(pattern)), in_json_string));
}

std::string Rules::add_text_without(std::initializer_list<std::string_view> markers) {
  std::vector<std::string> literals;
  for (const std::string_view marker : markers) literals.push_back(literal(marker));
  return add(fmt::format("TagDispatch(excludes=({}), loop_after_dispatch=false)", fmt::join(literals, ", ")));
}

// It goes first, so that the line numbers in errors are the user's.
std::string Rules::add_grammar(std::string_view ebnf) {
  text_.insert(0, fmt::format("{}\n", ebnf));
  check_size();
  return "root";
}

std::string Rules::finish(std::string_view expression) {
  define(kStartRule, expression);
  return std::move(text_);
}

void Rules::check_size() const {
  if (text_.size() > kMaxGrammarBytes) {
    fail(ErrorKind::kInvalid, "its grammar is past the limit of {} bytes", kMaxGrammarBytes);
  }
}

std::string literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) {
    if (byte == '\0') fail(ErrorKind::kInvalid, "a grammar cannot hold a NUL character");
    if (byte == '"' || byte == '\\') quoted += '\\';
    if (static_cast<unsigned char>(byte) < ' ') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      quoted += byte;
    }
  }
  return quoted + '"';
}

std::string one_of(std::span<const std::string> expressions) {
  ESTAFET_CHECK(!expressions.empty());
  return expressions.size() == 1 ? expressions.front() : fmt::format("({})", fmt::join(expressions, " | "));
}

std::string repeated(std::string_view expression, int64_t lowest, std::optional<int64_t> highest) {
  if (highest == 0) return literal("");
  if (highest) return fmt::format("{}{{{},{}}}", expression, lowest, *highest);
  return lowest == 0 ? fmt::format("{}*", expression) : fmt::format("{}{{{},}}", expression, lowest);
}

}  // namespace estafet::grammar
