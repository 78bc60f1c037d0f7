#pragma once

#include <cstdint>
#include <vector>

#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet::cuda {

// What pools that share `budget` bytes of pages need. The room to spare makes it rare that a border has to move.
int64_t shared_pool_bytes(const CacheLayout& layout, int64_t budget);
// The budget that fits in `bytes`.
int64_t shared_pool_budget(const CacheLayout& layout, int64_t bytes);

// Where the pages of several pools are in one stretch of memory. A pool's slot s starts s of its pages into that, and
// each pool has the slots between two borders. Mapping memory on demand would not do: a GPU maps 2 MiB at a time, so a
// few scattered pages would keep all of a pool's memory.
class PageSlots {
 public:
  static constexpr PageId kNoSlot = -1;

  // It keeps nothing for a pool whose own_page_bytes are 0.
  PageSlots(const CacheLayout& layout, int64_t bytes);

  PageId find(int pool, PageId page) const;
  // The page's slot, a free one that becomes it, or kNoSlot.
  PageId take(int pool, PageId page);
  void release(int pool, Range pages);

  // Moves the borders if a pool has fewer free slots than it wants. Returns the copies of the pages that were in the
  // way, in lots that must follow one another. Throws if all the memory is too little.
  std::vector<std::vector<CopyRun>> make_room(const PageCounts& wanted);

 private:
  struct Pool {
    int64_t page_bytes = 0;
    std::vector<PageId> slots;  // by page, as far as pages have been used
    std::vector<PageId> free;
    int used = 0;
  };

  std::vector<int64_t> fair_borders(const PageCounts& wanted) const;
  // Brings a pool's pages and its free slots within its borders.
  std::vector<CopyRun> settle(int pool);

  std::vector<Pool> pools_;
  std::vector<int64_t> borders_;  // pool p lies between p and p + 1
};

}  // namespace estafet::cuda
