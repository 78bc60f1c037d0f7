#include "grammar/rules/rule.h"

#include "base/error.h"
#include "base/processor_time.h"

namespace estafet::grammar {

void Run::limit_time() {
  deadline_ = processor_time_of_thread() + kMaxTime;
  nesting_ = 0;
}

void Run::count_step() {
  constexpr uint32_t kStepsBetweenLooks = 1024;
  if (++steps_ % kStepsBetweenLooks == 0 && processor_time_of_thread() > deadline_) {
    fail(ErrorKind::kInvalid, "one token took it more than {} s; simplify it", kMaxTime.count());
  }
}

Paths Run::begin(const Rule& rule) {
  Paths paths;
  reached_ = &paths;
  position_ = 0;
  turn_ = ++turns_;
  start(rule, then(nullptr, [](Run& run, const Match&) { run.reached_->may_end = true; }));
  reached_ = nullptr;
  return paths;
}

bool Run::advance(const Paths& from, size_t length, uint8_t byte, Paths& to) {
  if (text_.size() <= length) text_.resize(length + 1);
  text_[length] = static_cast<char>(byte);
  position_ = static_cast<uint32_t>(length + 1);
  to.open.clear();
  to.may_end = to.may_hand_over = false;
  reached_ = &to;
  forks_.clear();
  turn_ = ++turns_;
  for (const Path& path : from.open) {
    count_step();
    path.leaf->take(*this, path, byte);
  }
  return !to.empty();
}

void Run::start(const Rule& rule, const Next& next, const Barred& barred) {
  if (!rule.is_possible() || next->depth() >= kMaxDepth || nesting_ >= kMaxDepth / 2) return;
  count_step();
  ++nesting_;
  rule.start(*this, next, barred);
  --nesting_;
}

void Run::start_shared(const Rule& rule, const Next& next, const Barred& barred) {
  if (barred) return start(rule, next, barred);
  for (const Fork& fork : forks_) {
    if (fork.rule == &rule && fork.turn == turn_) return fork.onward->push_back(next);
  }
  const auto onward = std::make_shared<std::vector<Next>>(1, next);
  forks_.push_back({&rule, turn_, onward});
  start(rule, then(next, [onward](Run& run, const Match& match) {
          for (const Next& each : *onward) run.finish(each, match);
        }));
}

void Run::wait(Path path) {
  if (reached_->open.size() < kMaxPaths) reached_->open.push_back(std::move(path));
}

// Alternatives that end together go on as one, or their number would multiply with each item of a list.
void Run::finish(const Next& next, const Match& match) {
  if (std::exchange(next->last_turn_, turn_) != turn_) next->go_on(*this, match);
}

void Run::finish_before_last(const Next& next, const Match& match) {
  Paths following;
  Paths* const reached = std::exchange(reached_, &following);
  const uint64_t turn = std::exchange(turn_, ++turns_);
  --position_;
  finish(next, match);
  const auto byte = static_cast<uint8_t>(text_[position_++]);
  turn_ = turn;
  reached_ = reached;
  for (const Path& path : following.open) path.leaf->take(*this, path, byte);
}

}  // namespace estafet::grammar
