#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace estafet::tokenizer {
namespace {

constexpr uint32_t kMaxBacktrackingKibibytes = 256 * 1024;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

std::string regex_error_text(int error) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// Null on failure.
std::shared_ptr<pcre2_code> compile_regex(std::string_view expression, int& error) {
  // Oniguruma's anchors are per line, and its classes nest and intersect.
  constexpr uint32_t kOptions =
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ALT_EXTENDED_CLASS | PCRE2_NEVER_BACKSLASH_C;
  PCRE2_SIZE offset = 0;
  return {pcre2_compile(code_units(expression), expression.size(), kOptions, &error, &offset, nullptr),
          pcre2_code_free};
}

// PCRE2 reads a bare script name as Script_Extensions, and Oniguruma as Script.
std::string translate_property(std::string_view escape) {
  std::string as_script = fmt::format("{}sc={}", escape.substr(0, 3), escape.substr(3));
  int error = 0;
  return compile_regex(as_script, error) ? as_script : std::string(escape);
}

[[noreturn]] void refuse_syntax(std::string_view syntax) {
  fail(ErrorKind::kUnsupported, "'{}' in a regular expression is not supported", syntax);
}

// Oniguruma's words also have marks, and the raised digits and fractions of Latin-1.
std::string word_boundary() {
  return fmt::format("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))",
                     R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\xb2\xb3\xb9\xbc-\xbe])");
}

// Consumes the escape that starts `rest`.
std::string translate_escape(std::string_view& rest, bool in_class) {
  const bool braced = rest.size() > 2 && rest[2] == '{' && (rest[1] == 'p' || rest[1] == 'P' || rest[1] == 'x');
  size_t length = braced ? std::min(rest.find('}'), rest.size()) + 1 : 2;
  if (rest.starts_with("\\u")) length = 6;
  const std::string_view escape = rest.substr(0, length);
  rest.remove_prefix(escape.size());
  if (escape.size() < 2) return std::string(escape);
  switch (escape[1]) {
    case 's':  // PCRE2's own also takes U+180E
      return "\\p{White_Space}";
    case 'S':
      return "\\P{White_Space}";
    case 'b':
      return in_class ? "\\x08" : word_boundary();
    case 'v':
      return "\\x0b";
    case 'u':
      return fmt::format("\\x{{{}}}", escape.substr(2));
    case 'p':
    case 'P':
      return braced ? translate_property(escape) : std::string(escape);
    default:
      // These mean something else in PCRE2.
      if (std::string_view("wWBhHVQE").find(escape[1]) != std::string_view::npos) refuse_syntax(escape);
      return std::string(escape);
  }
}

std::string translate_to_pcre2(std::string_view rest) {
  std::string translated;
  int class_depth = 0;
  while (!rest.empty()) {
    const char next = rest.front();
    if (next == '\\') {
      translated += translate_escape(rest, class_depth > 0);
      continue;
    }
    for (const std::string_view syntax : {"}+", "(?m", "(*"}) {
      if (class_depth == 0 && rest.starts_with(syntax)) refuse_syntax(syntax);
    }
    if (next == '[') ++class_depth;
    if (next == ']' && class_depth > 0) --class_depth;
    if (class_depth > 0 && (next == '|' || next == '~')) translated += '\\';  // doubled, they would be operators
    translated += next;
    rest.remove_prefix(1);
  }
  return translated;
}

// One thread's working memory for matching.
class RegexSearch {
 public:
  RegexSearch() {
    if (!data_ || !context_) throw std::bad_alloc();
    // The default limit counts a long run of one character as runaway backtracking.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
    pcre2_set_heap_limit(context_.get(), kMaxBacktrackingKibibytes);
  }

  bool find(const pcre2_code* code, std::string_view text, size_t from, size_t& begin, size_t& end) {
    const auto run = [&](uint32_t options) {
      return pcre2_match(code, code_units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, data_.get(),
                         context_.get());
    };
    int status = run(0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return false;
    if (status < 0) {
      fail(ErrorKind::kTooLarge, "the tokenizer cannot split this text ({}); shorten it", regex_error_text(status));
    }
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(data_.get());
    begin = range[0];
    end = range[1];
    return true;
  }

 private:
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_{pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) fail(ErrorKind::kUnsupported, "an empty string as a pattern is not supported");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  int error = 0;
  const std::shared_ptr<pcre2_code> code = compile_regex(translate_to_pcre2(expression), error);
  if (!code) {
    fail(ErrorKind::kInvalid, "the regular expression '{}' does not compile: {}", expression, regex_error_text(error));
  }
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // if this fails, the interpreter runs
  Pattern pattern;
  pattern.code_ = code;
  return pattern;
}

Pattern Pattern::from_json(const Json& config) {
  if (config.contains("Regex")) return regex(config.at("Regex").get<std::string>());
  return literal(config.at("String").get<std::string>());
}

void Pattern::for_each_match(std::string_view text, const OnMatch& on_match) const {
  if (code_) {
    for_each_regex_match(text, on_match);
    return;
  }
  for (size_t at = 0; (at = text.find(literal_, at)) != std::string_view::npos; at += literal_.size()) {
    on_match(at, at + literal_.size());
  }
}

void Pattern::for_each_regex_match(std::string_view text, const OnMatch& on_match) const {
  thread_local RegexSearch search;
  size_t previous_end = std::string_view::npos;
  size_t begin = 0;
  size_t end = 0;
  for (size_t from = 0; search.find(code_.get(), text, from, begin, end);) {
    // An empty match that touches the previous one does not count.
    if (end != previous_end) on_match(begin, end);
    if (begin == text.size()) return;
    previous_end = end;
    from = begin < end || end == text.size() ? end : end + decode_utf8(text.substr(end)).length;
  }
}

bool Pattern::matches(std::string_view text) const {
  bool found = false;
  for_each_match(text, [&](size_t /*begin*/, size_t /*end*/) { found = true; });
  return found;
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  if (text.empty()) return result;
  size_t copied = 0;
  const auto replace = [&](size_t begin, size_t end) {
    result.append(text.substr(copied, begin - copied)).append(replacement);
    copied = end;
  };
  for_each_match(text, std::ref(replace));
  result.append(text.substr(copied));
  return result;
}

}  // namespace estafet::tokenizer
