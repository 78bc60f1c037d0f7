#include "transfer/staging_pool.h"

#include <algorithm>

#include "transfer/planner.h"

namespace estafet {

StagingPool::StagingPool(std::span<const Part> parts, const PageGeometry& geometry)
    : layout_(make_layout(parts, geometry)),
      memory_(layout_),
      pools_(layout_, [this](int pool, Range pages) { memory_.discard(pool, pages); }) {}

std::vector<CopyRun> StagingPool::plan(const CacheLayout& source, const Staging& staging) const {
  std::vector<Slice> slices = missing_slices(layout_, {0, staging.total});
  for (Slice& slice : slices) {
    const Part& part = layout_.placements[slice.placement].part;
    slice.rows = {std::max(slice.rows.begin, settled_rows(part, staging.settled.begin, staging.total)),
                  settled_rows(part, staging.settled.end, staging.total)};
  }
  std::erase_if(slices, [](const Slice& slice) { return slice.rows.empty(); });
  const CacheView view{&source, staging.source};
  return plan_copies({&view, 1}, {&layout_, staging.destination}, slices).front();
}

}  // namespace estafet
