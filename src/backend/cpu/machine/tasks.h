#pragma once

#include "base/thread_pool.h"
#include "base/types.h"
#include "cache/part.h"

namespace estafet::cpu {

// Cuts `total` into the fewest pieces of at most `largest`, which differ by at most one.
class EvenSplit {
 public:
  EvenSplit(int total, int largest)
      : count_(ceil_div(total, largest)), base_(count_ > 0 ? total / count_ : 0), longer_(total - base_ * count_) {}

  int count() const { return count_; }
  Range operator[](int piece) const { return {begin_of(piece), begin_of(piece + 1)}; }

 private:
  int begin_of(int piece) const { return piece * base_ + (piece < longer_ ? piece : longer_); }

  int count_;
  int base_;
  int longer_;
};

// Runs body(row) for each row, in tasks that are large enough to be worth another thread.
template <typename Body>
void for_each_row(ThreadPool& pool, int rows, int columns, const Body& body) {
  constexpr int kElementsPerTask = 8192;
  const EvenSplit tasks(rows, ceil_div(kElementsPerTask, columns));
  pool.run(tasks.count(), [&](int task, int /*thread*/) {
    for (int row = tasks[task].begin; row < tasks[task].end; ++row) body(row);
  });
}

}  // namespace estafet::cpu
