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
void place_by_layer(std::span<Placement> placements, const PageGeometry& geometry, int64_t whole_page) {
  const AxisOrder order = geometry.order;
  const bool packed = order == AxisOrder::kBLHNC || order == AxisOrder::kBLNHC;
  const bool token_major = order == AxisOrder::kLBNHC || order == AxisOrder::kBLNHC;
  int64_t offset = 0;
  for (Placement& placement : placements) {
    const Part& part = placement.part;
    const int64_t head = head_bytes(part, geometry.block_size);
    const int64_t page = head * placement.heads.size();
    placement.offset = offset;
    placement.page_stride = packed ? whole_page : page;
    placement.row_stride = token_major ? placement.heads.size() * part.cell_bytes : part.cell_bytes;
    placement.head_stride = token_major ? part.cell_bytes : head;
    if (order == AxisOrder::kLHBNC) {
      placement.page_stride = head;
      placement.head_stride = head * geometry.pages;
    }
    offset += packed ? page : page * geometry.pages;
  }
}

// BHLNC. Only parts with equally many heads can be interleaved, so a page holds one such group after another.
void place_by_head(std::span<Placement> placements, int block_size, int64_t whole_page) {
  std::map<int, std::vector<Placement*>> groups;
  for (Placement& placement : placements) groups[placement.heads.size()].push_back(&placement);
  int64_t group_offset = 0;
  for (const auto& [heads, members] : groups) {
    int64_t head_stride = 0;
    for (Placement* member : members) {
      member->offset = group_offset + head_stride;
      head_stride += head_bytes(member->part, block_size);
    }
    for (Placement* member : members) {
      member->page_stride = whole_page;
      member->row_stride = member->part.cell_bytes;
      member->head_stride = head_stride;
    }
    group_offset += head_stride * heads;
  }
}

}  // namespace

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
  const int64_t whole_page = page_bytes(shares, geometry.block_size);
  CacheLayout layout{.bytes = whole_page * geometry.pages};
  for (const auto& [part, heads] : shares) {
    const PoolKind kind{part.retention, part.window};
    const auto pool = static_cast<int>(std::ranges::find(layout.pools, kind) - layout.pools.begin());
    if (pool == count_of(layout.pools)) layout.pools.push_back(kind);
    if (heads.empty()) continue;
    layout.placements.push_back(
        {.part = part, .heads = heads, .pool = pool, .rows_per_page = rows_in_page(part, geometry.block_size)});
  }
  std::ranges::stable_sort(layout.placements, {}, [](const Placement& placement) { return placement.part.layer; });
  if (geometry.order == AxisOrder::kBHLNC) {
    place_by_head(layout.placements, geometry.block_size, whole_page);
  } else {
    place_by_layer(layout.placements, geometry, whole_page);
  }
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
