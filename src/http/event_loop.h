#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

#include "base/types.h"

namespace estafet::http {

using Task = std::function<void()>;

// Runs every callback of its servers, clients and timers on one thread. Only post() and stop() may be called from
// another. It must outlive everything that is made on it.
class EventLoop {
 public:
  explicit EventLoop(int background_threads = 2);
  // Waits for background work that has begun, and drops every other pending callback.
  ~EventLoop();

  // Returns after stop(). An exception from a task or a timer passes through, and run() may be called again.
  void run();
  void stop();

  // Tasks run in the order posted.
  void post(Task task);

  // Runs `work` on a background thread, then `done` on the loop. `work` must not throw. Both are destroyed on the loop.
  void run_in_background(Task work, Task done);

  // Calls `handler` on the loop each time that one of the signals arrives.
  void on_signals(std::initializer_list<int> signals, std::function<void(int)> handler);

  // Defined in http/asio.h, for this module only.
  struct Context;
  Context& context() { return *context_; }

 private:
  std::unique_ptr<Context> context_;
};

// Holds one pending task. Starting again, cancelling or destroying the timer ensures that the task does not run.
// The task may do any of those to its own timer.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  void start(Duration delay, Task task);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace estafet::http
