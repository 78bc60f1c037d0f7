#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "base/thread_spacing.h"

namespace estafet {

// Runs the tasks of one parallel loop at a time on the caller's thread and its own.
//
// Each thread starts on its own run of consecutive tasks, then takes what others have not begun. So the caller
// never waits for a thread that holds no task, and pools that share cores lose little to each other.
// Idle threads sleep. Every task runs with denormals flushed to zero, on whichever thread.
class ThreadPool {
 public:
  // `thread` is below size(), and no two running tasks share it.
  using Task = std::function<void(int index, int thread)>;

  // `threads` includes the caller. Throws kUnavailable if the system refuses one.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Runs every index below `count`. After a task throws, the rest are skipped and the exception is rethrown.
  // One thread at a time calls it, and not from a task.
  void run(int count, const Task& task);

 private:
  // A counter that threads can sleep on.
  class alignas(64) Signal {
   public:
    uint32_t value() const { return value_.load(); }
    void raise();
    void wait_for_change(uint32_t seen, bool yield);

   private:
    std::atomic<uint32_t> value_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  struct alignas(8) Indices {
    int begin = 0;
    int end = 0;
  };

  struct alignas(64) Share {
    std::atomic<Indices> unclaimed;

    Indices claim(bool from_front);
  };

  void serve(int thread);
  void work(int thread);
  void run_claimed(Indices indices, int thread);
  void stop();

  Signal started_;
  Signal finished_;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  const Task* task_ = nullptr;  // read only by a thread that holds a claim
  std::exception_ptr failure_;  // written only by the thread that sets failed_
  std::vector<Share> shares_;
  ThreadSpacing spacing_{size()};
  std::vector<std::thread> workers_;
};

}  // namespace estafet
