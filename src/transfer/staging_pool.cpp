#include "transfer/staging_pool.h"

#include <algorithm>

namespace estafet {

StagingPool::StagingPool(std::span<const Part> parts, int block_size, int pages)
    : block_size_(block_size), layout_(make_layout(parts, {.block_size = block_size, .pages = pages})), pool_(pages) {}

SharedPages StagingPool::reserve(int tokens) {
  const int count = ceil_div(tokens, block_size_);
  if (count > pool_.available()) return nullptr;
  auto pages = std::make_shared<HeldPages>(pool_);
  pages->grow_to(count);
  return pages;
}

std::vector<CopyRun> StagingPool::plan(const CacheView& source, Lease& lease, int settled) const {
  const int total = lease.tokens.tokens;
  std::vector<Slice> slices = missing_slices(layout_, {0, total});
  for (Slice& slice : slices) {
    const Part& part = layout_.placements[slice.placement].part;
    slice.rows = {std::max(slice.rows.begin, settled_rows(part, lease.staged, total)),
                  settled_rows(part, settled, total)};
  }
  std::erase_if(slices, [](const Slice& slice) { return slice.rows.empty(); });
  lease.staged = settled;
  return plan_copies({&source, 1}, view_of(layout_, lease.pages->table()), slices).front();
}

}  // namespace estafet
