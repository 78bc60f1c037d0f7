#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"
#include "grammar/counts.h"
#include "grammar/strings/scanner.h"

// A grammar is a graph of rules. Text is followed on all the paths that fit it, a byte at a time. Paths share their
// past and never change it, so trying a token costs no undoing. No rule takes a byte that leads into a dead end.
namespace estafet::grammar {

class Run;

// An object's members are in the order of their names, so equal values compare equal.
using Value = std::shared_ptr<const Json>;
// Values that a rule may not write, such as the earlier items of a list of distinct ones. Unless it is null, the rule
// reports the value that it wrote in its Match.
using Barred = std::shared_ptr<const std::vector<Value>>;

struct Match {
  size_t index = 0;  // among alternatives
  Value value;
};

// What comes after a rule.
class Continuation {
 public:
  explicit Continuation(int depth) : depth_(depth) {}
  virtual ~Continuation() = default;
  virtual void go_on(Run& run, const Match& match) const = 0;
  int depth() const { return depth_; }

 private:
  friend class Run;
  int depth_;
  mutable uint64_t last_turn_ = 0;
};
using Next = std::shared_ptr<const Continuation>;

// A continuation that calls `function(run, match)`. The function later goes on to `outer`, so it is one level deeper.
template <typename Function>
Next then(const Next& outer, Function function) {
  struct Call final : Continuation {
    Call(int depth, Function given) : Continuation(depth), function(std::move(given)) {}
    void go_on(Run& run, const Match& match) const override { function(run, match); }
    Function function;
  };
  return std::make_shared<const Call>(outer ? outer->depth() + 1 : 0, std::move(function));
}

class Rule {
 public:
  virtual ~Rule() = default;

  virtual void start(Run& run, const Next& next, const Barred& barred) const = 0;

  // How many values it can write, up to kManyValues. It is known once the RuleSet has been settled.
  int64_t values() const { return values_; }
  bool is_possible() const { return values_ > 0; }

 private:
  friend class RuleSet;
  // From the counts of its parts so far.
  virtual int64_t count_values() const = 0;

  int64_t values_ = 0;
};

class Leaf;

// A way through the text so far, which waits in a leaf for the next byte.
struct Path {
  const Leaf* leaf = nullptr;
  Next next;
  std::shared_ptr<const void> context;  // of the leaf's own type
  uint32_t start = 0;                   // of the leaf's text
  uint32_t first = 0;                   // with `last`, the spellings that still fit; TextRule uses it as a flag
  uint32_t last = 0;
  Scanner scanner;
};

class Leaf : public Rule {
 public:
  // The byte is the last of the run's text.
  virtual void take(Run& run, const Path& path, uint8_t byte) const = 0;
};

// Where the text so far has led.
struct Paths {
  std::vector<Path> open;
  bool may_end = false;
  bool may_hand_over = false;  // to a grammar of another kind

  bool empty() const { return open.empty() && !may_end && !may_hand_over; }
};

// Follows one text. It and its paths belong to one thread at a time.
class Run {
 public:
  // Past these a path is given up, which bars some texts and admits no wrong one.
  static constexpr size_t kMaxPaths = 4096;
  static constexpr int kMaxDepth = 1024;
  static constexpr std::chrono::seconds kMaxTime{2};

  // From now on the other calls throw kInvalid once they have taken this thread kMaxTime, until it is called again.
  void limit_time();

  Paths begin(const Rule& rule);
  // `from` are the paths after `length` bytes. False if none takes the byte.
  bool advance(const Paths& from, size_t length, uint8_t byte, Paths& to);

  // For rules.
  void start(const Rule& rule, const Next& next, const Barred& barred = nullptr);
  // For a rule that takes at least one byte. All that start it here share its paths, or the cases of nested values
  // would multiply.
  void start_shared(const Rule& rule, const Next& next, const Barred& barred);
  void wait(Path path);
  void finish(const Next& next, const Match& match = {});
  // For a leaf that ended before the last byte, which is then the first of what follows.
  void finish_before_last(const Next& next, const Match& match);
  void hand_over() { reached_->may_hand_over = true; }
  uint32_t position() const { return position_; }
  std::string_view text_since(uint32_t start) const { return std::string_view(text_).substr(start, position_ - start); }

 private:
  struct Fork {
    const Rule* rule;
    uint64_t turn;
    std::shared_ptr<std::vector<Next>> onward;
  };

  void count_step();

  Duration deadline_ = Duration::max();
  uint32_t steps_ = 0;
  std::vector<Fork> forks_;  // since the last byte
  std::string text_;
  uint32_t position_ = 0;
  Paths* reached_ = nullptr;
  uint64_t turn_ = 0;
  uint64_t turns_ = 0;
  int nesting_ = 0;
};

}  // namespace estafet::grammar
