#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>

#include "http/event_loop.h"

namespace estafet::api {

// Keeps work off the loop's thread. Large jobs run one at a time, which bounds their memory and leaves a thread for the
// small ones. Use it on the loop's thread.
class Background {
 public:
  enum class Size : uint8_t { kSmall, kLarge };
  // Runs on the loop. `error` is what the work threw, or null.
  using Done = std::function<void(const std::exception* error)>;

  explicit Background(http::EventLoop& loop) : loop_(loop) {}

  // `work` may outlive this object, so it must own what it uses.
  void run(Size size, http::Task work, Done done);

 private:
  struct Job {
    Size size;
    http::Task work;
    Done done;
  };

  void start(Job job);
  void start_next_large_job();

  http::EventLoop& loop_;
  std::deque<Job> large_jobs_;
  bool large_job_running_ = false;
};

}  // namespace estafet::api
