#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "grammar/rules/rule.h"
#include "grammar/strings/language.h"

namespace estafet::grammar {

struct TextStyle {
  bool escapes = false;  // as inside a JSON string
  // The bytes that what follows may start with, if they are known. Masks are then much quicker.
  std::optional<std::string> exits;
  bool may_be_last = true;  // if not, one of the exits has to follow
};

// A text of a Language, whose value is a string.
class TextRule final : public Leaf {
 public:
  // It never writes one of `reserved`.
  TextRule(Language language, TextStyle style, std::vector<std::string> reserved = {});

  void start(Run& run, const Next& next, const Barred& barred) const override;
  void take(Run& run, const Path& path, uint8_t byte) const override;

  const Language& language() const { return language_; }
  const TextStyle& style() const { return style_; }
  // The first bytes of the tokens that may lead to nothing but barred texts. For those, the language alone does not
  // tell whether they fit. `text` is the path's own.
  std::bitset<256> doubtful_bytes(const Path& path, std::string_view text) const;

 private:
  int64_t count_values() const override { return count_; }
  void go_on(Run& run, Path path) const;
  bool may_run_out(const Path& path) const;
  std::string decoded(std::string_view text) const;
  std::vector<std::string_view> barred_after(const Path& path, std::string_view start) const;
  // Nothing if the text is barred.
  std::optional<Match> match_of(const Path& path, std::string_view text) const;

  Language language_;
  TextStyle style_;
  std::vector<std::string> reserved_;  // in order
  int64_t count_;
};

}  // namespace estafet::grammar
