#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cache/part.h"

namespace estafet {

using PageId = int32_t;
inline constexpr PageId kNoPage = -1;
// A sequence's pages in one pool, in row order. A ring's table repeats its pages.
using PageTable = std::vector<PageId>;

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

// Parts that keep their rows alike share a pool, and a sequence has a page table for each pool.
struct PoolKind {
  Retention retention = Retention::kAll;
  int window = 0;

  bool operator==(const PoolKind&) const = default;
};

// One rank's cache memory.
struct CacheLayout {
  std::vector<Placement> placements;  // in layer order
  int64_t bytes = 0;
  std::vector<PoolKind> pools;  // the same on every rank
};

// The order of the axes, outermost first, by vLLM's names: Layer, Block, Head, N tokens, Content.
enum class AxisOrder : uint8_t { kLBHNC, kLBNHC, kLHBNC, kBLHNC, kBLNHC, kBHLNC };

// Also takes the aliases HND and NHD. Throws kInvalid with the names that exist.
AxisOrder parse_axis_order(std::string_view name);

struct PageGeometry {
  int block_size = 16;  // tokens in a page
  int pages = 0;
  AxisOrder order = AxisOrder::kBLHNC;
};

// Throws kInvalid if a page would not hold whole rows.
CacheLayout make_layout(std::span<const PartShare> shares, const PageGeometry& geometry);
CacheLayout make_layout(std::span<const Part> parts, const PageGeometry& geometry);

// What one page of `block_size` tokens takes, over all parts.
int64_t page_bytes(std::span<const PartShare> shares, int block_size);

}  // namespace estafet
