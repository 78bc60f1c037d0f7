#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "base/types.h"

namespace estafet {

// Keeps a pool's threads on different processors, without pinning them.
//
// Linux may wake a thread on its waker's processor and leave it there for a tenth of a second, while others idle. Such
// a thread moves itself once and is then free again. It stays put on a busy machine, where the system knows better.
class ThreadSpacing {
 public:
  explicit ThreadSpacing(int threads);

  // Called by each thread as it starts some work. Thread 0 never moves.
  void arrive(int thread);

 private:
  void move_to_free_processor() const;

  std::vector<std::atomic<int>> processors_;  // where each thread last arrived
  std::vector<Time> next_attempts_;
};

// Runs the tasks of one parallel loop at a time on the caller's thread and its own.
//
// Each thread starts on its own run of consecutive tasks, then takes what others have not begun. So the caller
// never waits for a thread that holds no task, and pools that share cores lose little to each other.
// The caller starts a loop by writing one cache line, and its end is counted up a tree, so both stay cheap on many
// cores. Idle threads sleep. Every task runs with denormals flushed to zero, on whichever thread.
class ThreadPool {
 public:
  // Refers to a callable, so that a loop allocates nothing. `thread` is below size(), and no two running tasks share
  // it.
  class Task {
   public:
    Task() = default;
    template <typename Body>
    Task(const Body& body)  // NOLINT(google-explicit-constructor)
        : body_(&body),
          call_([](const void* own, int index, int thread) { (*static_cast<const Body*>(own))(index, thread); }) {}

    void operator()(int index, int thread) const { call_(body_, index, thread); }

   private:
    const void* body_ = nullptr;
    void (*call_)(const void* body, int index, int thread) = nullptr;
  };

  // `threads` includes the caller. Throws kUnavailable if the system refuses one.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // Runs every index below `count`. After a task throws, the rest are skipped and the exception is rethrown.
  // One thread at a time calls it, and not from a task.
  void run(int count, Task task);

  // The memory that a loop will read: `task_bytes` for each of its tasks, one after another.
  struct Sweep {
    const std::byte* memory = nullptr;
    int tasks = 0;
    int task_bytes = 0;
  };
  // This much fits a core's second-level cache beside its other work.
  static constexpr int kFetchAheadBytes = 128 * 1024;

  // From the end of the next loop on, each idle worker fetches the start of its share of `sweep`, so that memory stays
  // busy between loops. It is only a guess, and the memory need not stay valid.
  void expect(Sweep sweep);

  // Hands the loops that this thread starts, on any pool, to `runner`, until it is called with null. A benchmark can so
  // time each task of a pool that has more threads than the machine has cores.
  using Runner = std::function<void(int count, Task task)>;
  static void divert_loops(const Runner* runner);

 private:
  // A counter that threads can sleep on.
  class Signal {
   public:
    uint32_t value() const { return value_.load(); }
    void raise();
    void wait_for_change(uint32_t seen, Duration spin_time, bool yield);

   private:
    void wake_some();

    std::atomic<uint32_t> value_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  struct Loop {
    uint64_t number = 0;  // from 1
    int count = 0;
  };

  struct Indices {
    int begin = 0;
    int end = 0;
  };

  // What has been taken of one thread's run of tasks. It holds its loop's number too, so nobody need reset it.
  struct alignas(64) Share {
    std::atomic<uint64_t> taken = 0;

    Indices claim(uint64_t loop, Indices all, bool from_front);
  };

  struct alignas(64) Tally {
    std::atomic<int> finished = 0;

    // True for the call that completes `total`, which starts the tally afresh.
    bool add(int tasks, int total);
  };

  // How far a worker has come with the expected sweep.
  struct Fetched {
    uintptr_t start = 0;
    int bytes = 0;
  };

  int first_task(int count, int share) const;
  void serve(int thread);
  void fetch_ahead(int thread, uint32_t seen, Fetched& fetched) const;
  void work(Loop loop, int thread);
  bool drain(Loop loop, int share, int thread);
  void run_claimed(Indices indices, int thread);
  void stop();

  // All that a thread needs to start is on one cache line.
  alignas(64) Signal started_;
  std::atomic<uint64_t> loop_ = 0;  // 0 while the next is announced
  std::atomic<int> count_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  Task task_;  // read only by a thread that holds a claim
  std::atomic<uintptr_t> expected_memory_ = 0;
  std::atomic<int> expected_tasks_ = 0;
  std::atomic<int> expected_task_bytes_ = 0;

  alignas(64) Signal finished_;
  std::atomic<bool> running_ = false;
  std::exception_ptr failure_;  // written only by the thread that sets failed_

  Tally all_teams_;
  std::vector<Share> shares_;
  std::vector<Tally> teams_;  // a team is a few neighbouring shares
  int stride_;                // from one share that a thread looks at to the next
  Duration spin_time_;
  ThreadSpacing spacing_{size()};
  std::vector<std::thread> workers_;
};

}  // namespace estafet
