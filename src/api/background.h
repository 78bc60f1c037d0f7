#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>

#include "http/event_loop.h"

namespace estafet::api {

// Keeps work off the loop's thread. Large jobs run one at a time, and so do grammars, which bounds their memory and
// leaves a thread for the small ones. Use it on the loop's thread.
class Background {
 public:
  enum class Size : uint8_t { kSmall, kLarge, kGrammar };
  // Runs on the loop. `error` is what the work threw, or null.
  using Done = std::function<void(const std::exception* error)>;

  explicit Background(http::EventLoop& loop) : loop_(loop) {}

  // `work` may outlive this object, so it must own what it uses.
  void run(Size size, http::Task work, Done done);

  size_t waiting_grammars() const { return grammars_.waiting.size(); }

 private:
  struct Job {
    Size size;
    http::Task work;
    Done done;
  };

  struct Lane {
    std::deque<Job> waiting;
    bool busy = false;
  };

  Lane& lane_of(Size size) { return size == Size::kLarge ? large_jobs_ : grammars_; }
  void start(Job job);
  void start_next(Lane& lane);

  http::EventLoop& loop_;
  Lane large_jobs_;
  Lane grammars_;
};

}  // namespace estafet::api
