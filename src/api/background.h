#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "http/event_loop.h"

// Two ways to keep work off the loop's thread. Use both on that thread.
namespace estafet::api {

// Runs on the loop. `error` is what the work threw, or null.
using OnDone = std::function<void(const std::exception* error)>;

// Runs work on the loop's background threads. Medium jobs run one at a time, and so do large ones, which bounds their
// memory and leaves a thread for the small ones.
class Background {
 public:
  enum class Kind : uint8_t { kSmall, kMedium, kLarge };

  explicit Background(http::EventLoop& loop) : loop_(loop) {}

  // `work` may outlive this object, so it must own what it uses.
  void run(Kind kind, http::Task work, OnDone done);

  // The body's size gives the kind. If too many bytes are waiting, it calls `done` at once, with kOverloaded.
  void read_body(size_t body_bytes, http::Task work, OnDone done);

 private:
  struct Job {
    Kind kind;
    http::Task work;
    OnDone done;
  };

  struct Queue {
    std::deque<Job> waiting;
    bool busy = false;
  };

  Queue& queue_of(Kind kind) { return kind == Kind::kMedium ? medium_jobs_ : large_jobs_; }
  void start(Job job);
  void start_next(Queue& queue);

  http::EventLoop& loop_;
  Queue medium_jobs_;
  Queue large_jobs_;
  size_t unread_bytes_ = 0;
};

// Gives each job a thread of its own. It is for work that may take seconds, such as compiling a grammar or fetching
// images, behind which no other request should queue. Destroy it after the loop has stopped.
class ThreadPerJob {
 public:
  using Work = std::function<void(const std::atomic<bool>& abandoned)>;

  ThreadPerJob(http::EventLoop& loop, const char* overload_message)
      : loop_(loop), overload_message_(overload_message) {}
  // Abandons all jobs, and waits for their threads.
  ~ThreadPerJob();

  // Returns a task that abandons the job. If there are too many jobs, or they hold too many bytes, it calls `done` at
  // once, with kOverloaded.
  http::Task start(size_t held_bytes, Work work, OnDone done);

 private:
  struct Job {
    size_t held_bytes;
    Work work;
    OnDone done;
    std::shared_ptr<std::atomic<bool>> abandoned = std::make_shared<std::atomic<bool>>();
    std::jthread thread;
  };

  void finish(std::list<Job>::iterator job, const std::exception* error);

  http::EventLoop& loop_;
  const char* overload_message_;
  size_t held_bytes_ = 0;
  std::list<Job> jobs_;
};

}  // namespace estafet::api
