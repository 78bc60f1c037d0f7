#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "base/types.h"

namespace estafet {

// A queue between threads.
template <typename Message>
class Mailbox {
 public:
  void put(Message message) {
    std::unique_lock lock(mutex_);
    messages_.push_back(std::move(message));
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
  std::optional<Message> take(std::optional<Duration> patience = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto is_over = [this] { return closed_ || !messages_.empty(); };
    if (!patience) {
      changed_.wait(lock, is_over);
    } else if (*patience > Duration{}) {
      changed_.wait_for(lock, *patience, is_over);
    }
    if (messages_.empty()) return std::nullopt;
    std::optional<Message> message = std::move(messages_.front());
    messages_.pop_front();
    return message;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Message> messages_;
  bool closed_ = false;
};

}  // namespace estafet
