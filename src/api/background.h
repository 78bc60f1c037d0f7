#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>

#include "http/event_loop.h"

namespace estafet::api {

// Keeps work off the loop's thread. Jobs of each kind but the small run one at a time, which bounds their memory and
// leaves a thread for every other kind. Use it on the loop's thread.
class Background {
 public:
  enum class Kind : uint8_t { kSmall, kMedium, kLarge };
  // Runs on the loop. `error` is what the work threw, or null.
  using Done = std::function<void(const std::exception* error)>;

  explicit Background(http::EventLoop& loop) : loop_(loop) {}

  // `work` may outlive this object, so it must own what it uses.
  void run(Kind kind, http::Task work, Done done);

  // If too much of the same kind is waiting, it calls `done` at once, with kOverloaded.
  void read_body(size_t body_bytes, http::Task work, Done done);

 private:
  struct Job {
    Kind kind;
    http::Task work;
    Done done;
  };

  struct Lane {
    std::deque<Job> waiting;
    bool busy = false;
  };

  Lane& lane_of(Kind kind) { return kind == Kind::kMedium ? medium_jobs_ : large_jobs_; }
  void start(Job job);
  void start_next(Lane& lane);

  http::EventLoop& loop_;
  Lane medium_jobs_;
  Lane large_jobs_;
  size_t unread_bytes_ = 0;
};

}  // namespace estafet::api
