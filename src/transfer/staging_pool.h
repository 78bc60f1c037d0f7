#pragma once

#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "transfer/lease.h"

namespace estafet {

// Host pages that take a prompt's KV chunk by chunk, so its compute pages are free as soon as it finishes.
class StagingPool {
 public:
  StagingPool(std::span<const Part> parts, int block_size, int pages);

  const CacheLayout& layout() const { return layout_; }
  const PagePool& pages() const { return pool_; }

  // Null if the pool has too few.
  SharedPages reserve(int tokens);
  // The copies from `source` that bring the lease's host pages up to `settled` tokens.
  std::vector<CopyRun> plan(const CacheView& source, Lease& lease, int settled) const;

 private:
  int block_size_;
  CacheLayout layout_;
  PagePool pool_;
};

}  // namespace estafet
