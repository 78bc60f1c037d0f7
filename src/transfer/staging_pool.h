#pragma once

#include <span>
#include <utility>
#include <vector>

#include "cache/copy_run.h"
#include "cache/page_pools.h"

namespace estafet {

// What one step copies from a sequence's pages to its host pages: the rows that become final as the settled tokens go
// from `settled.begin` to `settled.end`, of `total`. It names no byte, so each rank can plan its own share.
struct Staging {
  PageTables source;
  PageTables destination;
  Range settled;
  int total = 0;
};

// One rank's copies.
std::vector<CopyRun> plan_staging(const CacheLayout& source, const CacheLayout& destination, const Staging& staging);

// Host pages that take a prompt's KV chunk by chunk, so its compute pages are free as soon as it finishes. Each rank
// has the memory for its share of them.
class StagingPool {
 public:
  StagingPool(std::span<const Part> parts, const PageGeometry& geometry, DiscardPages discard)
      : layout_(make_layout(parts, geometry)), pools_(layout_, std::move(discard)) {}

  const PagePools& pages() const { return pools_; }
  // Null if the pool has too few.
  SharedPages reserve(int tokens) { return allocate_live_pages(pools_, tokens); }

 private:
  CacheLayout layout_;
  PagePools pools_;
};

}  // namespace estafet
