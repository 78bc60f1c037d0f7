#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/effort.h"
#include "grammar/rules/rule.h"
#include "grammar/rules/text_rule.h"

namespace estafet::grammar {

// Any one of its options, which may be added after others have begun to refer to it.
class ChoiceRule final : public Rule {
 public:
  explicit ChoiceRule(std::vector<const Rule*> options = {}) : options_(std::move(options)) {}
  void add(const Rule* option) { options_.push_back(option); }
  void start(Run& run, const Next& next, const Barred& barred) const override;

 private:
  int64_t count_values() const override;

  std::vector<const Rule*> options_;
};

// Makes and owns the rules of one grammar.
class RuleSet {
 public:
  explicit RuleSet(Effort& effort) : effort_(effort) {}

  template <typename Kind, typename... Arguments>
  Kind* make(Arguments&&... arguments) {
    effort_.spend(kStepsPerRule);
    auto rule = std::make_unique<Kind>(std::forward<Arguments>(arguments)...);
    Kind* const made = rule.get();
    rules_.push_back(std::move(rule));
    return made;
  }

  const Rule* literal(std::string_view text);
  const Rule* any_of(std::vector<const Rule*> options) { return make<ChoiceRule>(std::move(options)); }
  const Rule* optional(const Rule* rule) { return any_of({rule, literal("")}); }
  const Rule* sequence(std::vector<const Rule*> parts);
  // A sequence whose value is that of `inner`.
  const Rule* enclosed(const Rule* open, const Rule* inner, const Rule* close);
  const Rule* repeated(const Rule* item, const Rule* separator, Counts counts);
  // Any of `texts` but those in `reserved`.
  const Rule* text(TextSet texts, TextStyle style = {}, std::vector<std::string> reserved = {});
  // Free text allows most tokens, so its masks are quick only if it is known what follows: nothing, or one of
  // `markers`, none of which is empty.
  const Rule* last_text(TextSet texts) { return text(std::move(texts), {.exits = ""}); }
  const Rule* text_before(TextSet texts, std::span<const std::string> markers);
  // A whole match of a regular expression, after which anything may follow.
  const Rule* matching(const std::string& pattern);
  // The place where a grammar of another kind takes over.
  const Rule* hand_over();

  // Finds out which rules can be met. It comes after the last rule, and before any is followed or asked for its values.
  void settle();

  Effort& effort() const { return effort_; }
  std::vector<std::unique_ptr<Rule>> release() { return std::move(rules_); }

 private:
  static constexpr size_t kStepsPerRule = 100;

  Effort& effort_;
  std::vector<std::unique_ptr<Rule>> rules_;
  size_t settled_ = 0;
  std::map<std::string, const Rule*, std::less<>> literals_;
  std::map<std::string, const Rule*> patterns_;
};

}  // namespace estafet::grammar
