#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/error.h"

namespace estafet::grammar {

// Counts the work of one compilation, in steps of some ten nanoseconds. Work is counted and not timed, so a grammar
// that one instance takes is taken by all.
class Effort {
 public:
  static constexpr int64_t kHeavySteps = 10'000'000;
  static constexpr int64_t kMostSteps = 300'000'000;

  // Thrown once the compilation is no longer wanted. That is no fault of the grammar, so it is not an Error.
  struct Abandoned {};

  Effort() = default;
  // `on_heavy` is called once, after kHeavySteps, and may wait.
  Effort(const std::atomic<bool>& abandoned, std::function<void()> on_heavy)
      : abandoned_(&abandoned), on_heavy_(std::move(on_heavy)) {}

  void spend(size_t steps) {
    spent_ += static_cast<int64_t>(steps);
    if (spent_ > kMostSteps) fail(ErrorKind::kTooLarge, "it is too complex to compile; simplify it");
    if (spent_ > kHeavySteps && on_heavy_) std::exchange(on_heavy_, nullptr)();
    if (abandoned_ != nullptr && abandoned_->load(std::memory_order_relaxed)) throw Abandoned();
  }

  int64_t spent() const { return spent_; }

 private:
  int64_t spent_ = 0;
  const std::atomic<bool>* abandoned_ = nullptr;
  std::function<void()> on_heavy_;
};

}  // namespace estafet::grammar
