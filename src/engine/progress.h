#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/types.h"

namespace estafet {

// How far a request has come, and how long each stage took. The engine writes it, and its caller may read it at any
// time, also after an abort, of which no output tells.
class RequestProgress {
 public:
  enum class Stage : uint8_t { kQueue, kTransfer, kPrefill, kDecode };

  // A request goes back and forth between the first two, and after that only forwards.
  void enter(Stage stage) {
    const std::scoped_lock lock(mutex_);
    if (stage_ >= Stage::kPrefill && stage <= stage_) return;
    const Time now = Clock::now();
    spent_[static_cast<size_t>(stage_)] += now - since_;
    stage_ = stage;
    since_ = now;
  }

  Duration time_in(Stage stage, Time now) const {
    const std::scoped_lock lock(mutex_);
    return spent_[static_cast<size_t>(stage)] + (stage == stage_ && now > since_ ? now - since_ : Duration{});
  }

  // The tokens of the prompt that are not computed here.
  struct Reuse {
    int cached = 0;
    int transferred = 0;
  };

  void set_reuse(Reuse reuse) {
    const std::scoped_lock lock(mutex_);
    reuse_ = reuse;
  }

  Reuse reuse() const {
    const std::scoped_lock lock(mutex_);
    return reuse_;
  }

 private:
  mutable std::mutex mutex_;
  Stage stage_ = Stage::kQueue;
  Time since_ = Clock::now();
  std::array<Duration, 4> spent_{};
  Reuse reuse_;
};

}  // namespace estafet
