#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/types.h"
#include "grammar/strings/automaton.h"

namespace estafet::grammar {
namespace {

// The subset construction, with formulas in place of sets: a lookahead is the conjunction of two ways through the text.
class Determinizer {
 public:
  explicit Determinizer(Effort& effort) : effort_(effort) {}

  Automaton build(const Pattern& pattern) {
    const int32_t entry = add_nodes(pattern, add_node({.kind = Kind::kSequence}));
    // It may start anywhere.
    const int32_t search = add_node({.kind = Kind::kChoice, .next = {entry}});
    const CharacterSet all = all_but({});
    const int32_t skip = add_node({.kind = Kind::kCharacter, .characters = &all, .next = {search}});
    if (!starts_anchored(pattern)) nodes_[search].next.push_back(skip);
    stamps_.resize(nodes_.size());
    split_alphabet();

    std::vector<std::pair<int32_t, Before>> found{{intern({Operator::kAnyNode, {search}}), Before::kStart}};
    std::map<std::pair<int32_t, Before>, int32_t> numbers{{found.front(), 0}};
    Automaton automaton;
    for (size_t next = 0; next < found.size(); ++next) {
      check_state_count(found.size());
      const auto [formula, before] = found[next];
      std::vector<int32_t> targets;
      for (const char32_t sample : samples_) {
        const int32_t derived = derive(formula, {before, sample}, 0);
        const bool after_word = has_boundaries_ && holds_character(word_characters(), sample);
        if (derived == kFalse) {
          targets.push_back(Automaton::kNoState);
          continue;
        }
        const auto [place, is_new] =
            numbers.try_emplace({derived, after_word ? Before::kWord : Before::kOther}, count_of(found));
        if (is_new) found.push_back(place->first);
        targets.push_back(place->second);
      }
      Automaton::State& state = automaton.states.emplace_back();
      state.accepts = derive(formula, {before, std::nullopt}, 0) == kTrue;
      effort_.spend(4 * stretches_.size());
      for (const auto& [range, sample] : stretches_) {
        if (targets[sample] != Automaton::kNoState) state.add_edge(range.first, range.last, targets[sample]);
      }
    }
    return automaton;
  }

 private:
  using Kind = Pattern::Kind;
  enum class Before : uint8_t { kStart, kWord, kOther };
  enum class Operator : uint8_t { kAnyNode, kOr, kAnd, kNot };
  using Formula = std::pair<Operator, std::vector<int32_t>>;

  static constexpr int32_t kFalse = -1;
  static constexpr int32_t kTrue = -2;
  static constexpr size_t kMaxNodes = 200'000;
  static constexpr int kMaxDepth = 200;

  // A kSequence node ends a match. A lookahead's second successor is what it looks for.
  struct Node {
    Kind kind;
    bool negated = false;
    const CharacterSet* characters = nullptr;
    std::vector<int32_t> next;
  };

  struct Step {
    Before before;
    std::optional<char32_t> point;  // nothing at the end of the text
  };

  static bool starts_anchored(const Pattern& pattern) {
    return pattern.kind == Kind::kStart ||
           (pattern.kind == Kind::kSequence && !pattern.parts.empty() && starts_anchored(pattern.parts[0]));
  }

  int32_t add_node(Node node) {
    effort_.spend(10);
    if (nodes_.size() >= kMaxNodes) fail(ErrorKind::kInvalid, "a pattern repeats too much; lower its counts");
    nodes_.push_back(std::move(node));
    return count_of(nodes_) - 1;
  }

  // The node from which `pattern` leads to `next`.
  int32_t add_nodes(const Pattern& pattern, int32_t next) {
    effort_.spend(2);
    Node node{.kind = pattern.kind, .negated = pattern.negated, .characters = &pattern.characters, .next = {next}};
    if (pattern.kind == Kind::kRepeat) return add_repeat(pattern.parts.front(), pattern.counts, next);
    if (pattern.kind == Kind::kSequence) {
      for (size_t at = pattern.parts.size(); at-- > 0;) next = add_nodes(pattern.parts[at], next);
      return next;
    }
    if (pattern.kind == Kind::kChoice) {
      node.next.clear();
      for (const Pattern& part : pattern.parts) node.next.push_back(add_nodes(part, next));
    }
    if (pattern.kind == Kind::kLookahead) node.next.push_back(add_nodes(pattern.parts.front(), 0));
    has_boundaries_ = has_boundaries_ || pattern.kind == Kind::kWordBoundary;
    return add_node(std::move(node));
  }

  int32_t add_repeat(const Pattern& part, const Counts& counts, int32_t exit) {
    int32_t next = exit;
    if (counts.is_bounded()) {
      for (int64_t count = counts.lowest; count < counts.highest; ++count) {
        next = add_node({.kind = Kind::kChoice, .next = {exit, add_nodes(part, next)}});
      }
    } else {
      next = add_node({.kind = Kind::kChoice, .next = {exit}});
      const int32_t again = add_nodes(part, next);
      nodes_[next].next.push_back(again);
    }
    for (int64_t count = 0; count < counts.lowest; ++count) next = add_nodes(part, next);
    return next;
  }

  // Characters that no set tells apart share one sample.
  void split_alphabet() {
    std::set<const CharacterSet*> sets;
    for (const Node& node : nodes_) {
      if (node.kind == Kind::kCharacter) sets.insert(node.characters);
    }
    std::set<CharacterSet> distinct;
    if (has_boundaries_) distinct.insert(word_characters());
    for (const CharacterSet* set : sets) distinct.insert(*set);
    std::set<char32_t> cuts{0, kLastCharacter + 1};
    for (const CharacterSet& set : distinct) {
      for (const CharacterRange& range : set) cuts.insert({range.first, range.last + 1});
    }
    std::map<std::vector<bool>, size_t> classes;
    for (auto cut = cuts.begin(); *cut <= kLastCharacter; ++cut) {
      effort_.spend(2 * distinct.size());
      std::vector<bool> memberships;
      memberships.reserve(distinct.size());
      for (const CharacterSet& set : distinct) memberships.push_back(holds_character(set, *cut));
      const auto [place, is_new] = classes.try_emplace(std::move(memberships), samples_.size());
      if (is_new) samples_.push_back(*cut);
      stretches_.emplace_back(CharacterRange{*cut, *std::next(cut) - 1}, place->second);
    }
  }

  int32_t intern(Formula formula) {
    effort_.spend(30 + formula.second.size());
    const auto [place, is_new] = numbers_.try_emplace(std::move(formula), count_of(formulas_));
    if (is_new) formulas_.push_back(&place->first);
    return place->second;
  }

  int32_t negation(int32_t formula) {
    if (formula < 0) return formula == kTrue ? kFalse : kTrue;
    return intern({Operator::kNot, {formula}});
  }

  int32_t joined(Operator joint, const std::vector<int32_t>& operands) {
    const int32_t decisive = joint == Operator::kOr ? kTrue : kFalse;
    std::vector<int32_t> flat;
    for (const int32_t operand : operands) {
      if (operand == decisive) return decisive;
      if (operand < 0) continue;
      const auto& [inner, parts] = *formulas_[operand];
      if (inner == joint) flat.insert(flat.end(), parts.begin(), parts.end());
      if (inner != joint) flat.push_back(operand);
    }
    sort_distinct(flat);
    if (flat.empty()) return negation(decisive);
    return flat.size() == 1 ? flat.front() : intern({joint, std::move(flat)});
  }

  static void sort_distinct(std::vector<int32_t>& numbers) {
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  }

  // What must hold of the text after the step.
  int32_t derive(int32_t formula, const Step& step, int depth) {
    if (formula < 0) return formula;
    const auto& [joint, operands] = *formulas_[formula];
    if (joint == Operator::kAnyNode) return derive_nodes(operands, step, depth);
    if (joint == Operator::kNot) return negation(derive(operands.front(), step, depth + 1));
    std::vector<int32_t> derived;
    for (const int32_t operand : operands) derived.push_back(derive(operand, step, depth + 1));
    return joined(joint, derived);
  }

  int32_t derive_nodes(std::vector<int32_t> pending, const Step& step, int depth) {
    if (depth > kMaxDepth) fail(ErrorKind::kInvalid, "a pattern repeats a lookahead in a way that is not supported");
    const int64_t stamp = ++last_stamp_;
    std::vector<int32_t> reached;
    std::vector<const Node*> lookaheads;
    effort_.spend(10);
    while (!pending.empty()) {
      const int32_t number = pending.back();
      pending.pop_back();
      if (std::exchange(stamps_[number], stamp) == stamp) continue;
      effort_.spend(2);
      const Node& node = nodes_[number];
      if (node.kind == Kind::kSequence) return kTrue;
      if (node.kind == Kind::kLookahead) {
        lookaheads.push_back(&node);
      } else if (passes(node, step)) {
        std::vector<int32_t>& onward = node.kind == Kind::kCharacter ? reached : pending;
        onward.insert(onward.end(), node.next.begin(), node.next.end());
      }
    }
    sort_distinct(reached);
    const int32_t plain = reached.empty() ? kFalse : intern({Operator::kAnyNode, std::move(reached)});
    if (lookaheads.empty()) return plain;
    std::vector<int32_t> ways{plain};
    for (const Node* node : lookaheads) {
      const int32_t ahead = derive_nodes({node->next[1]}, step, depth + 1);
      ways.push_back(joined(Operator::kAnd,
                            {node->negated ? negation(ahead) : ahead, derive_nodes({node->next[0]}, step, depth + 1)}));
    }
    return joined(Operator::kOr, ways);
  }

  static bool passes(const Node& node, const Step& step) {
    if (node.kind == Kind::kCharacter) return step.point && holds_character(*node.characters, *step.point);
    if (node.kind == Kind::kStart) return step.before == Before::kStart;
    if (node.kind == Kind::kEnd) return !step.point;
    if (node.kind != Kind::kWordBoundary) return true;
    const bool before_word = step.point && holds_character(word_characters(), *step.point);
    return (before_word != (step.before == Before::kWord)) != node.negated;
  }

  Effort& effort_;
  std::vector<Node> nodes_;
  std::vector<int64_t> stamps_;  // of each node's last visit
  int64_t last_stamp_ = 0;
  bool has_boundaries_ = false;
  std::vector<char32_t> samples_;
  std::vector<std::pair<CharacterRange, size_t>> stretches_;  // all characters in order, each with its sample
  std::map<Formula, int32_t> numbers_;
  std::vector<const Formula*> formulas_;
};

}  // namespace

Automaton searching_for(const Pattern& pattern, Effort& effort) { return Determinizer(effort).build(pattern); }

}  // namespace estafet::grammar
