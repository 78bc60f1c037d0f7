#include "transfer/progress.h"

#include <algorithm>

namespace estafet {

TransferProgress::TransferProgress(const CacheLayout& layout, Range tokens, Time now)
    : layout_(&layout), missing_(layout.placements.size()), heads_moved_(missing_.size()), started_(now) {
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
    const int64_t fitting = max_bytes / row_bytes;
    if (fitting == 0 || heads_moved_[index] > 0) {
      if (!slices.empty()) break;
      const int first = placement.heads.begin + heads_moved_[index];
      const auto heads =
          static_cast<int>(std::clamp<int64_t>(max_bytes / placement.part.cell_bytes, 1, placement.heads.end - first));
      return {{.placement = index, .rows = {missing.begin, missing.begin + 1}, .heads = {first, first + heads}}};
    }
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
    const Placement& placement = layout_->placements[slice.placement];
    const Range heads = slice.heads_in(placement);
    int& moved = heads_moved_[slice.placement];
    if (heads.begin != placement.heads.begin + moved || heads.end > placement.heads.end) return false;
    if (heads != placement.heads && slice.rows.size() > 1) return false;
    moved = heads.end == placement.heads.end ? 0 : moved + heads.size();
    if (moved == 0) missing.begin = slice.rows.end;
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
