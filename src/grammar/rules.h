#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Writes grammars in xgrammar's EBNF. An expression is text that can stand in a sequence.
namespace estafet::grammar {

inline constexpr size_t kMaxGrammarBytes = size_t{1} << 20U;
inline constexpr size_t kMaxPatternBytes = 4096;
// Enough to indent a document, and too little to run away in.
inline constexpr std::string_view kSpace = R"("" | " " | "\n" [ \t]{0,32})";

inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";
inline constexpr std::string_view kFunctionStart = "<function=";
inline constexpr std::string_view kFunctionEnd = "</function>";
inline constexpr std::string_view kParameterStart = "<parameter=";
inline constexpr std::string_view kParameterEnd = "</parameter>";
inline constexpr std::string_view kPythonTag = "<|python_tag|>";

class Rules {
 public:
  // The name of a rule with this body. Throws kInvalid once the grammar is too large.
  std::string add(const std::string& body);
  // The same for a body in which kItself stands for the rule.
  std::string add_recursive(const std::string& body);
  // For rules that refer to each other: a name now, and its body later.
  std::string reserve();
  void define(std::string_view name, std::string_view body);

  // A rule for the whole of a regular expression. Inside a JSON string it leaves out what would need an escape.
  std::string add_pattern(std::string_view pattern, bool in_json_string);
  // A rule for any text with none of `markers`.
  std::string add_text_without(std::initializer_list<std::string_view> markers);
  // Takes in a user's grammar, and returns its start rule.
  std::string add_grammar(std::string_view ebnf);

  // The grammar that starts at `expression`, whose start rule is kStartRule.
  std::string finish(std::string_view expression);

  static constexpr std::string_view kStartRule = "estafet_start";
  static constexpr std::string_view kItself = "@";

 private:
  void check_size() const;

  std::string text_;
  std::map<std::string, std::string> names_;  // by body
  int count_ = 0;
};

// Expressions for exactly this text, for one of these, and for `lowest` to `highest` repeats.
std::string literal(std::string_view text);
std::string one_of(std::span<const std::string> expressions);
std::string repeated(std::string_view expression, int64_t lowest, std::optional<int64_t> highest);

}  // namespace estafet::grammar
