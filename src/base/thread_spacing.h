#pragma once

#include <atomic>
#include <vector>

#include "base/types.h"

namespace estafet {

// Keeps a team's threads on different processors, without pinning them.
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

}  // namespace estafet
