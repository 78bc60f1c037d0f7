#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

struct pcre2_real_code_8;

namespace estafet::tokenizer {

// A literal string or a regular expression to look for in valid UTF-8. Safe to share between threads.
class Pattern {
 public:
  using OnMatch = std::function<void(size_t begin, size_t end)>;

  static Pattern literal(std::string text);
  // `expression` is in Oniguruma's dialect, as in tokenizer.json.
  static Pattern regex(std::string_view expression);
  // {"String": ...} or {"Regex": ...}
  static Pattern from_json(const Json& config);

  // Reports the matches from left to right. They do not overlap.
  void for_each_match(std::string_view text, const OnMatch& on_match) const;
  bool matches(std::string_view text) const;
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  void for_each_regex_match(std::string_view text, const OnMatch& on_match) const;

  std::string literal_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace estafet::tokenizer
