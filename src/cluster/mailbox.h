#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "base/types.h"

namespace estafet {

// A queue between threads.
template <typename Letter>
class Mailbox {
 public:
  void put(Letter letter) {
    std::unique_lock lock(mutex_);
    letters_.push_back(std::move(letter));
    lock.unlock();
    changed_.notify_one();
  }

  // From now on nobody waits.
  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

  // Nothing, if none has come in time or ever will.
  std::optional<Letter> take(std::optional<Duration> patience = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto is_over = [this] { return closed_ || !letters_.empty(); };
    if (!patience) {
      changed_.wait(lock, is_over);
    } else if (*patience > Duration{}) {
      changed_.wait_for(lock, *patience, is_over);
    }
    if (letters_.empty()) return std::nullopt;
    std::optional<Letter> letter = std::move(letters_.front());
    letters_.pop_front();
    return letter;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Letter> letters_;
  bool closed_ = false;
};

}  // namespace estafet
