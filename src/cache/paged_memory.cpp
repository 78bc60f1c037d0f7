#include "cache/paged_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/types.h"

namespace estafet {
namespace {

// Below this, the huge pages at the two ends of a discarded page would keep too much of it resident.
constexpr int64_t kLeastBytesForHugePages = int64_t{16} << 20U;

}  // namespace

std::vector<ZeroRun> page_extents(const CacheLayout& layout, int pool, Range pages) {
  const PoolLayout& place = layout.pools[pool];
  if (keeps_pages_whole(layout.order)) {
    return {
        {.offset = place.offset + pages.begin * place.own_page_bytes, .bytes = pages.size() * place.own_page_bytes}};
  }
  std::vector<ZeroRun> extents;
  for (const Placement& placement : layout.placements) {
    if (placement.pool != pool) continue;
    extents.push_back({.offset = placement.offset + pages.begin * placement.page_stride,
                       .bytes = pages.size() * placement.page_stride,
                       .count = layout.order == AxisOrder::kLHBNC ? placement.heads.size() : 1,
                       .stride = placement.head_stride});
  }
  return extents;
}

std::vector<CopyRun> page_copy_runs(const CacheLayout& layout, const PageCopy& copy) {
  const std::vector<ZeroRun> from = page_extents(layout, copy.pool, {copy.from, copy.from + 1});
  const std::vector<ZeroRun> to = page_extents(layout, copy.pool, {copy.to, copy.to + 1});
  std::vector<CopyRun> runs;
  runs.reserve(from.size());
  for (size_t index = 0; index < from.size(); ++index) {
    const ZeroRun& piece = from[index];
    runs.push_back({piece.offset, to[index].offset, piece.bytes, piece.count, piece.stride, piece.stride});
  }
  return runs;
}

// Where a page is spread over the memory, its first use would make a huge page resident for each piece.
PagedMemory::PagedMemory(const CacheLayout& layout)
    : layout_(layout), memory_(layout.bytes, keeps_pages_whole(layout.order) ? PageSize::kHuge : PageSize::kSmall) {}

void PagedMemory::discard(int pool, Range pages) {
  const PoolLayout& place = layout_.pools[pool];
  // The system would otherwise fill the holes again, to make huge pages.
  if (place.own_page_bytes < kLeastBytesForHugePages) {
    advise(place.offset, place.pages * place.own_page_bytes, MADV_NOHUGEPAGE);
  }
  for (const ZeroRun& extent : page_extents(layout_, pool, pages)) {
    for (int64_t piece = 0; piece < extent.count; ++piece) {
      advise(extent.offset + piece * extent.stride, extent.bytes, MADV_DONTNEED);
    }
  }
}

// For the system's pages that lie wholly inside.
void PagedMemory::advise(int64_t offset, int64_t bytes, int advice) const {
  const int64_t unit = sysconf(_SC_PAGESIZE);
  const int64_t begin = round_up(offset, unit);
  const int64_t end = (offset + bytes) / unit * unit;
  if (begin < end) madvise(memory_.data() + begin, end - begin, advice);
}

}  // namespace estafet
