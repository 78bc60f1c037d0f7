#include "cache/layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int64_t kCellAlignment = 64;

int rows_in_page(const Part& part, int block_size) {
  if (part.retention == Retention::kState) return 1;
  if (block_size <= 0 || block_size % part.tokens_per_row != 0) {
    fail(ErrorKind::kInvalid,
         "a page of {} tokens does not hold whole rows of cache part '{}': set --block-size to a multiple of {}",
         block_size, part.name, part.tokens_per_row);
  }
  return block_size / part.tokens_per_row;
}

// One head's share of a page. Padding it keeps an odd-sized part from misaligning its neighbours.
int64_t head_bytes(const Part& part, int block_size) {
  return round_up(rows_in_page(part, block_size) * part.cell_bytes, kCellAlignment);
}

// Sets the offset and strides of parts that follow one another, in each page or in the whole memory.
void place_by_layer(std::span<Placement* const> placements, const PageGeometry& geometry, const PoolLayout& pool) {
  const AxisOrder order = geometry.order;
  const bool packed = keeps_pages_whole(order);
  const bool token_major = order == AxisOrder::kLBNHC || order == AxisOrder::kBLNHC;
  int64_t offset = pool.offset;
  for (Placement* each : placements) {
    Placement& placement = *each;
    const Part& part = placement.part;
    const int64_t head = head_bytes(part, geometry.block_size);
    const int64_t page = head * placement.heads.size();
    placement.offset = offset;
    placement.page_stride = packed ? pool.own_page_bytes : page;
    placement.row_stride = token_major ? placement.heads.size() * part.cell_bytes : part.cell_bytes;
    placement.head_stride = token_major ? part.cell_bytes : head;
    if (order == AxisOrder::kLHBNC) {
      placement.page_stride = head;
      placement.head_stride = head * pool.pages;
    }
    offset += packed ? page : page * pool.pages;
  }
}

// BHLNC. Only parts with equally many heads can be interleaved, so a page holds one such group after another.
void place_by_head(std::span<Placement* const> placements, int block_size, const PoolLayout& pool) {
  std::map<int, std::vector<Placement*>> groups;
  for (Placement* placement : placements) groups[placement->heads.size()].push_back(placement);
  int64_t group_offset = pool.offset;
  for (const auto& [heads, members] : groups) {
    int64_t head_stride = 0;
    for (Placement* member : members) {
      member->offset = group_offset + head_stride;
      head_stride += head_bytes(member->part, block_size);
    }
    for (Placement* member : members) {
      member->page_stride = pool.own_page_bytes;
      member->row_stride = member->part.cell_bytes;
      member->head_stride = head_stride;
    }
    group_offset += head_stride * heads;
  }
}

int pool_for(const Part& part, std::vector<PoolLayout>& pools) {
  for (int pool = 0; pool < count_of(pools); ++pool) {
    if (pools[pool].retention == part.retention && pools[pool].window == part.window) return pool;
  }
  pools.push_back({.retention = part.retention, .window = part.window});
  return count_of(pools) - 1;
}

// Puts a pool behind those that are already placed.
void place_pool(int index, const PageGeometry& geometry, CacheLayout& layout) {
  PoolLayout& pool = layout.pools[index];
  const int64_t affordable = geometry.budget > 0 ? geometry.budget / pool.page_bytes : geometry.pages;
  pool.pages = static_cast<int>(std::min<int64_t>(geometry.pages, affordable));
  pool.offset = layout.bytes;
  layout.bytes += pool.pages * pool.own_page_bytes;
  layout.budget += pool.pages * pool.page_bytes;

  std::vector<Placement*> members;
  for (Placement& placement : layout.placements) {
    if (placement.pool == index) members.push_back(&placement);
  }
  if (geometry.order == AxisOrder::kBHLNC) {
    place_by_head(members, geometry.block_size, pool);
  } else {
    place_by_layer(members, geometry, pool);
  }
}

}  // namespace

std::optional<int> CacheLayout::pool_of(Retention retention) const {
  const auto found = std::ranges::find(pools, retention, &PoolLayout::retention);
  return found == pools.end() ? std::nullopt : std::optional(static_cast<int>(found - pools.begin()));
}

Range CacheLayout::live_pages(int pool, int tokens) const {
  if (pools[pool].retention == Retention::kState) return {0, tokens > 0 ? 1 : 0};
  return {pools[pool].first_live_token(tokens) / block_size, ceil_div(tokens, block_size)};
}

int64_t CacheLayout::bytes_of(const PageCounts& pages) const {
  int64_t total = 0;
  for (size_t pool = 0; pool < pools.size(); ++pool) total += pages[pool] * pools[pool].page_bytes;
  return total;
}

bool CacheLayout::fits(const PageCounts& pages) const {
  for (size_t pool = 0; pool < pools.size(); ++pool) {
    if (pages[pool] > pools[pool].pages) return false;
  }
  return bytes_of(pages) <= budget;
}

bool keeps_pages_whole(AxisOrder order) {
  return order == AxisOrder::kBLHNC || order == AxisOrder::kBLNHC || order == AxisOrder::kBHLNC;
}

AxisOrder parse_axis_order(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, AxisOrder>, 8> kNames{{{"LBHNC", AxisOrder::kLBHNC},
                                                                          {"HND", AxisOrder::kLBHNC},
                                                                          {"LBNHC", AxisOrder::kLBNHC},
                                                                          {"NHD", AxisOrder::kLBNHC},
                                                                          {"LHBNC", AxisOrder::kLHBNC},
                                                                          {"BLHNC", AxisOrder::kBLHNC},
                                                                          {"BLNHC", AxisOrder::kBLNHC},
                                                                          {"BHLNC", AxisOrder::kBHLNC}}};
  std::string known_names;
  for (const auto& [known, order] : kNames) {
    if (name == known) return order;
    known_names += fmt::format("{}{}", known_names.empty() ? "" : ", ", known);
  }
  fail(ErrorKind::kInvalid, "'{}' is not a KV cache layout: set VLLM_KV_CACHE_LAYOUT to one of {}", name, known_names);
}

CacheLayout make_layout(std::span<const PartShare> shares, const PageGeometry& geometry) {
  CacheLayout layout{.block_size = geometry.block_size, .order = geometry.order};
  for (const auto& [part, heads] : shares) {
    const int pool = pool_for(part, layout.pools);
    const int64_t head = head_bytes(part, geometry.block_size);
    layout.pools[pool].page_bytes += head * part.heads;
    if (heads.empty()) continue;
    layout.pools[pool].own_page_bytes += head * heads.size();
    layout.placements.push_back(
        {.part = part, .heads = heads, .pool = pool, .rows_per_page = rows_in_page(part, geometry.block_size)});
  }
  std::ranges::stable_sort(layout.placements, {}, [](const Placement& placement) { return placement.part.layer; });
  for (int pool = 0; pool < count_of(layout.pools); ++pool) place_pool(pool, geometry, layout);
  if (geometry.budget > 0) layout.budget = std::min(layout.budget, geometry.budget);
  return layout;
}

CacheLayout make_layout(std::span<const Part> parts, const PageGeometry& geometry) {
  return make_layout(whole_shares(parts), geometry);
}

int64_t page_bytes(std::span<const PartShare> shares, int block_size) {
  int64_t bytes = 0;
  for (const auto& [part, heads] : shares) bytes += head_bytes(part, block_size) * heads.size();
  return bytes;
}

}  // namespace estafet
