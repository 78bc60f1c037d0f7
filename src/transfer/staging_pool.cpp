#include "transfer/staging_pool.h"

#include <algorithm>

#include "transfer/planner.h"

namespace estafet {

std::vector<CopyRun> plan_staging(const CacheLayout& source, const CacheLayout& destination, const Staging& staging) {
  std::vector<Slice> slices = missing_slices(destination, {0, staging.total});
  for (Slice& slice : slices) {
    const Part& part = destination.placements[slice.placement].part;
    slice.rows = {std::max(slice.rows.begin, settled_rows(part, staging.settled.begin, staging.total)),
                  settled_rows(part, staging.settled.end, staging.total)};
  }
  std::erase_if(slices, [](const Slice& slice) { return slice.rows.empty(); });
  const CacheView view{&source, staging.source};
  return plan_copies({&view, 1}, {&destination, staging.destination}, slices).front();
}

}  // namespace estafet
