#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "api/background.h"
#include "http/event_loop.h"

namespace estafet::api {

// Gives each grammar's compilation a thread of its own, so that none queues behind another. Use it on the loop's
// thread, and destroy it after the loop has stopped.
class Compilations {
 public:
  using Work = std::function<void(const std::atomic<bool>& abandoned)>;

  explicit Compilations(http::EventLoop& loop) : loop_(loop) {}
  // Abandons all, and waits for their threads.
  ~Compilations();

  // Returns a task that abandons it. `done` comes later, with kOverloaded if too many are running.
  http::Task start(Work work, Background::Done done);

 private:
  struct Job {
    Work work;
    Background::Done done;
    std::shared_ptr<std::atomic<bool>> abandoned = std::make_shared<std::atomic<bool>>();
    std::jthread thread;
  };

  http::EventLoop& loop_;
  std::list<Job> jobs_;
};

}  // namespace estafet::api
