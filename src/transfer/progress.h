#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "transfer/events.h"
#include "transfer/planner.h"

namespace estafet {

// The rows of one transfer that have yet to move. Each side keeps its own, and each part moves in row order.
// A row that is larger than a parcel, as a state is, moves some heads at a time.
class TransferProgress {
 public:
  TransferProgress(const CacheLayout& layout, Range tokens, Time now);

  bool complete() const { return parts_left_ == 0; }

  // The next slices below each part's `settled` row: about `max_bytes` of them, and at least a cell if any is there.
  std::vector<Slice> next_slices(const std::function<int(const Part&)>& settled, int64_t max_bytes) const;
  // False if these are not the very rows that come next. The transfer is then beyond repair.
  bool advance(std::span<const Slice> slices);

  void record(std::span<const CopyRun> runs, Time now);
  const FinishedTransfer& statistics() const { return statistics_; }

 private:
  const CacheLayout* layout_;
  std::vector<Range> missing_;    // by placement
  std::vector<int> heads_moved_;  // of each placement's first missing row
  int parts_left_ = 0;
  Time started_;
  FinishedTransfer statistics_;
};

}  // namespace estafet
