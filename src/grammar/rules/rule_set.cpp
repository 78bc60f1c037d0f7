#include "grammar/rules/rule_set.h"

#include <algorithm>

#include "grammar/rules/spellings_rule.h"

namespace estafet::grammar {
namespace {

class SequenceRule final : public Rule {
 public:
  SequenceRule(std::vector<const Rule*> parts, size_t valued) : parts_(std::move(parts)), valued_(valued) {}

  void start(Run& run, const Next& next, const Barred& barred) const override { go_on(run, next, barred, 0, {}); }

 private:
  void go_on(Run& run, const Next& next, const Barred& barred, size_t part, const Match& kept) const {
    if (part == parts_.size()) return run.finish(next, kept);
    const Next after = then(next, [=, this](Run& later, const Match& match) {
      go_on(later, next, barred, part + 1, part == valued_ ? match : kept);
    });
    run.start(*parts_[part], after, part == valued_ ? barred : nullptr);
  }

  int64_t count_values() const override {
    if (!std::ranges::all_of(parts_, &Rule::is_possible)) return 0;
    return valued_ < parts_.size() ? parts_[valued_]->values() : kManyValues;
  }

  std::vector<const Rule*> parts_;
  size_t valued_;
};

class RepeatRule final : public Rule {
 public:
  RepeatRule(const Rule* first, const Rule* further, Counts counts)
      : first_(first), further_(further), counts_(counts) {}

  void start(Run& run, const Next& next, const Barred& /*barred*/) const override { go_on(run, next, 0); }

 private:
  void go_on(Run& run, const Next& next, int64_t done) const {
    if (done >= counts_.lowest) run.finish(next);
    if (done >= counts_.highest) return;
    run.start(done == 0 ? *first_ : *further_, then(next, [=, this, start = run.position()](Run& later, const Match&) {
                // An empty item can stand for all that are still owed.
                if (later.position() == start && done > 0) return later.finish(next);
                go_on(later, next, done + 1);
              }));
  }

  int64_t count_values() const override {
    return !counts_.is_empty() && (counts_.lowest == 0 || further_->is_possible()) ? kManyValues : 0;
  }

  const Rule* first_;
  const Rule* further_;
  Counts counts_;
};

class HandOverRule final : public Rule {
 public:
  void start(Run& run, const Next& /*next*/, const Barred& /*barred*/) const override { run.hand_over(); }

 private:
  int64_t count_values() const override { return kManyValues; }
};

}  // namespace

void ChoiceRule::start(Run& run, const Next& next, const Barred& barred) const {
  for (const Rule* option : options_) run.start(*option, next, barred);
}

int64_t ChoiceRule::count_values() const {
  int64_t values = 0;
  for (const Rule* option : options_) values += option->values();
  return at_most_many(values);
}

const Rule* RuleSet::literal(std::string_view text) {
  const Rule*& rule = literals_[std::string(text)];
  if (rule == nullptr) rule = make<SpellingsRule>(std::vector<Spelling>{{.text = std::string(text)}});
  return rule;
}

const Rule* RuleSet::sequence(std::vector<const Rule*> parts) {
  std::erase(parts, literal(""));
  const size_t size = parts.size();
  return size == 1 ? parts.front() : make<SequenceRule>(std::move(parts), size);
}

const Rule* RuleSet::enclosed(const Rule* open, const Rule* inner, const Rule* close) {
  return make<SequenceRule>(std::vector{open, inner, close}, 1);
}

const Rule* RuleSet::repeated(const Rule* item, const Rule* separator, Counts counts) {
  return make<RepeatRule>(item, sequence({separator, item}), counts);
}

const Rule* RuleSet::text(TextSet texts, TextStyle style, std::vector<std::string> reserved) {
  return make<TextRule>(Language(std::move(texts), effort_), std::move(style), std::move(reserved));
}

const Rule* RuleSet::text_before(TextSet texts, std::span<const std::string> markers) {
  std::string exits;
  for (const std::string& marker : markers) exits += marker.front();
  return text(std::move(texts), {.exits = exits, .may_be_last = false});
}

const Rule* RuleSet::matching(const std::string& pattern) {
  if (const auto known = patterns_.find(pattern); known != patterns_.end()) return known->second;
  return patterns_[pattern] = text(TextSet::matching_whole(pattern, effort_));
}

const Rule* RuleSet::hand_over() { return make<HandOverRule>(); }

// Counts the values of each new rule until no count grows. A count that grows in many passes belongs to a recursive
// rule, and is taken for kManyValues.
void RuleSet::settle() {
  constexpr uint8_t kMostChanges = 8;
  std::vector<uint8_t> changes(rules_.size() - settled_);
  bool backwards = false;
  for (bool changed = true; std::exchange(changed, false); backwards = !backwards) {
    effort_.spend(5 * changes.size());
    for (size_t step = 0; step < changes.size(); ++step) {
      const size_t at = backwards ? changes.size() - 1 - step : step;
      Rule& rule = *rules_[settled_ + at];
      const int64_t values = rule.values_ < kManyValues ? rule.count_values() : 0;
      if (values <= rule.values_) continue;
      rule.values_ = ++changes[at] < kMostChanges ? values : kManyValues;
      changed = true;
    }
  }
  settled_ = rules_.size();
}

}  // namespace estafet::grammar
