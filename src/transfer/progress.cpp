#include "transfer/progress.h"

#include <algorithm>

namespace estafet {

TransferProgress::TransferProgress(const CacheLayout& layout, Range tokens, Time now)
    : layout_(&layout), tokens_(tokens), missing_(layout.placements.size()), started_(now) {
  for (const Slice& slice : missing_slices(layout, tokens)) {
    missing_[slice.placement] = slice.rows;
    ++parts_left_;
  }
}

std::vector<Slice> TransferProgress::next_slices(const std::function<int(const Part&)>& settled,
                                                 int64_t max_bytes) const {
  std::vector<Slice> slices;
  for (int index = 0; index < count_of(missing_); ++index) {
    const Range missing = missing_[index];
    if (missing.empty()) continue;
    const Placement& placement = layout_->placements[index];
    const int ready = std::min(missing.end, settled(placement.part)) - missing.begin;
    if (ready <= 0) continue;
    const int64_t row_bytes = placement.part.cell_bytes * placement.heads.size();
    const int64_t fitting = std::max<int64_t>(max_bytes / row_bytes, slices.empty() ? 1 : 0);
    if (fitting == 0) break;
    const auto rows = static_cast<int>(std::min<int64_t>(ready, fitting));
    slices.push_back({.placement = index, .rows = {missing.begin, missing.begin + rows}});
    max_bytes -= rows * row_bytes;
  }
  return slices;
}

bool TransferProgress::advance(std::span<const Slice> slices) {
  for (const Slice& slice : slices) {
    if (slice.placement < 0 || slice.placement >= count_of(missing_)) return false;
    Range& missing = missing_[slice.placement];
    if (slice.rows.empty() || slice.rows.begin != missing.begin || slice.rows.end > missing.end) return false;
    missing.begin = slice.rows.end;
    if (missing.empty()) --parts_left_;
  }
  return true;
}

void TransferProgress::record(std::span<const CopyRun> runs, Time now) {
  if (statistics_.descriptors == 0) statistics_.post_time = now - started_;
  statistics_.total_time = now - started_;
  statistics_.descriptors += count_of(runs);
  for (const CopyRun& run : runs) statistics_.bytes += run.bytes * run.count;
}

}  // namespace estafet
