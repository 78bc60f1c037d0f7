#pragma once

#include <cstddef>
#include <vector>

#include "base/mapped_memory.h"
#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet {

// The bytes that some neighbouring pages of one pool take in a rank's memory.
std::vector<ZeroRun> page_extents(const CacheLayout& layout, int pool, Range pages);
std::vector<CopyRun> page_copy_runs(const CacheLayout& layout, const PageCopy& copy);

// Host memory for a layout. Each pool has address space of its own, which is resident only where pages are in use.
class PagedMemory {
 public:
  explicit PagedMemory(const CacheLayout& layout);

  std::byte* data() const { return memory_.data(); }
  // Gives the pages' memory back to the system. Their content is lost.
  void discard(int pool, Range pages);

 private:
  void advise(int64_t offset, int64_t bytes, int advice) const;

  const CacheLayout& layout_;
  MappedMemory memory_;
};

}  // namespace estafet
