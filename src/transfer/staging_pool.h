#pragma once

#include <span>
#include <vector>

#include "cache/page_pools.h"
#include "cache/paged_memory.h"

namespace estafet {

// What one step copies from a sequence's pages to its host pages: the rows that become final as the settled tokens go
// from `settled.begin` to `settled.end`, of `total`. It names no byte, so each rank can plan its own share.
struct Staging {
  PageTables source;
  PageTables destination;
  Range settled;
  int total = 0;
};

// Host pages that take a prompt's KV chunk by chunk, so its compute pages are free as soon as it finishes.
class StagingPool {
 public:
  StagingPool(std::span<const Part> parts, const PageGeometry& geometry);

  const CacheLayout& layout() const { return layout_; }
  const PagePools& pages() const { return pools_; }
  std::byte* memory() const { return memory_.data(); }

  // Null if the pool has too few.
  SharedPages reserve(int tokens) { return allocate_live_pages(pools_, tokens); }
  std::vector<CopyRun> plan(const CacheLayout& source, const Staging& staging) const;

 private:
  CacheLayout layout_;
  PagedMemory memory_;
  PagePools pools_;
};

}  // namespace estafet
