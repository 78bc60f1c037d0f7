#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/part.h"

namespace estafet {

using PageId = int32_t;
inline constexpr PageId kNoPage = -1;
// A sequence's pages in one pool, in row order. It has kNoPage where a window has moved on.
using PageTable = std::vector<PageId>;
using PageTables = std::vector<PageTable>;  // by pool
using PageCounts = std::vector<int>;        // by pool

// Asks for a sequence's state parts, as they are after its first `tokens` tokens, in a page of the state pool.
struct StateSave {
  int tokens = 0;
  PageId page = kNoPage;
};

struct PageCopy {
  int pool = 0;
  PageId from = kNoPage;
  PageId to = kNoPage;
};

// Where one rank keeps one part. Offsets and strides are bytes in that rank's cache memory.
struct Placement {
  Part part;
  Range heads;   // the heads that this rank holds
  int pool = 0;  // which of a sequence's page tables applies
  int rows_per_page = 1;
  int64_t offset = 0;
  int64_t page_stride = 0;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  int64_t cell_offset(std::span<const PageId> table, int row, int head) const {
    return offset + table[row / rows_per_page] * page_stride + (row % rows_per_page) * row_stride +
           (head - heads.begin) * head_stride;
  }
};

// The order of the axes, outermost first, by vLLM's names: Layer, Block, Head, N tokens, Content.
enum class AxisOrder : uint8_t { kLBHNC, kLBNHC, kLHBNC, kBLHNC, kBLNHC, kBHLNC };

// Also takes the aliases HND and NHD. Throws kInvalid with the names that exist.
AxisOrder parse_axis_order(std::string_view name);

// Whether each page is one stretch of memory.
bool keeps_pages_whole(AxisOrder order);

struct PageGeometry {
  int block_size = 16;  // tokens in a page
  int pages = 0;        // the most in each pool
  AxisOrder order = AxisOrder::kBLHNC;
  int64_t budget = 0;  // the most bytes of pages in all pools together, or 0 for no limit but `pages`
};

// Parts that keep their rows alike share a pool, and a sequence has a page table for each pool.
struct PoolLayout {
  Retention retention = Retention::kAll;
  int window = 0;
  // These two count every head of every layer, so they are the same on every rank.
  int pages = 0;
  int64_t page_bytes = 0;
  // These two are of this rank's memory.
  int64_t offset = 0;
  int64_t own_page_bytes = 0;

  int first_live_token(int tokens) const { return retention == Retention::kWindow ? std::max(tokens - window, 0) : 0; }
};

// One rank's cache memory.
struct CacheLayout {
  std::vector<Placement> placements;  // in layer order
  int64_t bytes = 0;                  // of address space, which lets any one pool take the whole budget
  std::vector<PoolLayout> pools;      // in the same order on every rank
  int block_size = 16;
  AxisOrder order = AxisOrder::kBLHNC;
  int64_t budget = 0;

  // The first pool of that retention. Only windows can have several.
  std::optional<int> pool_of(Retention retention) const;
  bool keeps_all_rows() const { return pools.size() == 1 && pools.front().retention == Retention::kAll; }
  // The stretch of a sequence's page table that has live rows after `tokens` tokens.
  Range live_pages(int pool, int tokens) const;
  int64_t bytes_of(const PageCounts& pages) const;
  bool fits(const PageCounts& pages) const;
};

// Throws kInvalid if a page would not hold whole rows.
CacheLayout make_layout(std::span<const PartShare> shares, const PageGeometry& geometry);
CacheLayout make_layout(std::span<const Part> parts, const PageGeometry& geometry);

// What one page of `block_size` tokens takes, over all parts.
int64_t page_bytes(std::span<const PartShare> shares, int block_size);

}  // namespace estafet
