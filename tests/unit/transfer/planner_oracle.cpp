#include "transfer/planner_oracle.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>

#include "base/hash.h"
#include "base/types.h"
#include "transfer/planner.h"

namespace estafet::planner_oracle {
namespace {

// Memory is modelled as cells by address. Each holds a label that says what it is.
struct Cell {
  int64_t bytes = 0;
  uint64_t label = 0;

  bool operator==(const Cell&) const = default;
};
using Memory = std::map<int64_t, Cell>;
constexpr uint64_t kZeroLabel = 0;

uint64_t label_of(const Part& part, int row, int head) {
  return mix64(mix64(mix64(std::hash<std::string>{}(part.name) + part.layer) + row) + head) | 1U;
}

int64_t address_of(const Placement& placement, PageId page, int slot, int head) {
  return placement.offset + page * placement.page_stride + slot * placement.row_stride +
         (head - placement.heads.begin) * placement.head_stride;
}

// Found token by token, apart from missing_rows.
std::set<int> needed_rows(const Part& part, Range tokens) {
  std::set<int> rows;
  for (int token = tokens.begin; token < tokens.end; ++token) {
    const int row = token / part.tokens_per_row;
    const bool exists = part.tiled || (row + 1) * part.tokens_per_row <= tokens.end;
    const bool visible = part.retention != Retention::kWindow || tokens.end - token <= part.window;
    if (part.retention == Retention::kState) {
      rows.insert(0);
    } else if (exists && visible) {
      rows.insert(row);
    }
  }
  return rows;
}

// The cells that carry `tokens`. Their pages are added to `pages`, by pool.
Memory needed_cells(const Rank& rank, Range tokens, std::map<int, std::set<PageId>>& pages) {
  Memory memory;
  for (const Placement& placement : rank.layout.placements) {
    for (const int row : needed_rows(placement.part, tokens)) {
      const PageId page = rank.tables.at(placement.pool).at(row / placement.rows_per_page);
      pages[placement.pool].insert(page);
      for (int head = placement.heads.begin; head < placement.heads.end; ++head) {
        const Cell cell{placement.part.cell_bytes, label_of(placement.part, row, head)};
        EXPECT_TRUE(memory.emplace(address_of(placement, page, row % placement.rows_per_page, head), cell).second);
      }
    }
  }
  return memory;
}

// Every write that a transfer may make, and must: the needed cells, and zeroes in the rest of their pages.
Memory expected_writes(const Rank& rank, Range tokens) {
  std::map<int, std::set<PageId>> pages;
  Memory memory = needed_cells(rank, tokens, pages);
  for (const Placement& placement : rank.layout.placements) {
    for (const PageId page : pages[placement.pool]) {
      for (int slot = 0; slot < placement.rows_per_page; ++slot) {
        for (int head = placement.heads.begin; head < placement.heads.end; ++head) {
          memory.emplace(address_of(placement, page, slot, head), Cell{placement.part.cell_bytes, kZeroLabel});
        }
      }
    }
  }
  int64_t end = 0;
  for (const auto& [address, cell] : memory) {
    EXPECT_LE(std::exchange(end, address + cell.bytes), address) << "the layout's cells overlap";
  }
  EXPECT_LE(end, rank.layout.bytes);
  return memory;
}

// Copies whole cells. A read of anything else, or a second write to a place, is a failure.
void copy_piece(const Memory& source, int64_t from, int64_t bytes, Memory& written, int64_t to) {
  int64_t done = 0;
  while (done < bytes) {
    const auto cell = source.find(from + done);
    ASSERT_TRUE(cell != source.end()) << "read of something that is not a live cell, at " << from + done;
    ASSERT_TRUE(written.emplace(to + done, cell->second).second) << "second write at " << to + done;
    done += cell->second.bytes;
  }
  ASSERT_EQ(done, bytes);
}

void apply_copies(const std::vector<CopyRun>& runs, const Memory& source, Memory& written) {
  for (const CopyRun& run : runs) {
    ASSERT_TRUE(run.bytes > 0 && run.count > 0);
    ASSERT_TRUE(run.count == 1 || std::min(run.source_stride, run.destination_stride) >= run.bytes);
    for (int64_t piece = 0; piece < run.count; ++piece) {
      copy_piece(source, run.source + piece * run.source_stride, run.bytes, written,
                 run.destination + piece * run.destination_stride);
      if (testing::Test::HasFailure()) return;
    }
  }
}

CacheView view_of(const Rank& rank) { return {&rank.layout, rank.tables}; }

void expect_complete(Memory written, const Rank& rank, const std::vector<Slice>& slices, const Memory& expected) {
  Memory zeroes = expected;
  for (auto& [address, cell] : zeroes) cell.label = kZeroLabel;
  std::vector<CopyRun> runs;
  for (const ZeroRun& run : plan_zeroing(view_of(rank), slices)) {
    runs.push_back({run.offset, run.offset, run.bytes, run.count, run.stride, run.stride});
  }
  apply_copies(runs, zeroes, written);
  EXPECT_TRUE(written == expected) << written.size() << " cells were written, and " << expected.size() << " expected";
}

// Cuts slices at random rows and deals the pieces into a few parcels.
std::vector<std::vector<Slice>> cut_at_random(const std::vector<Slice>& slices, std::mt19937& random) {
  std::vector<std::vector<Slice>> parcels(3);
  for (const Slice& slice : slices) {
    for (int row = slice.rows.begin; row < slice.rows.end;) {
      const int end = std::min(slice.rows.end, row + 1 + static_cast<int>(random() % slice.rows.size()));
      parcels[random() % parcels.size()].push_back({slice.placement, {row, end}});
      row = end;
    }
  }
  return parcels;
}

// The documented form: slices back to back, each head by head.
Memory expected_parcel(const CacheLayout& layout, const std::vector<Slice>& slices) {
  Memory parcel;
  int64_t bytes = 0;
  for (const Slice& slice : slices) {
    const Placement& placement = layout.placements[slice.placement];
    for (int head = placement.heads.begin; head < placement.heads.end; ++head) {
      for (int row = slice.rows.begin; row < slice.rows.end; ++row) {
        parcel[bytes] = {placement.part.cell_bytes, label_of(placement.part, row, head)};
        bytes += placement.part.cell_bytes;
      }
    }
  }
  EXPECT_EQ(parcel_bytes(layout, slices), bytes);
  return parcel;
}

// Packs a rank's cells, and unpacks them into the same rank's empty memory. The form in between is checked, so any
// rank's packing fits any other's unpacking.
Memory through_parcels(const Rank& rank, const Memory& memory, const std::vector<Slice>& slices, std::mt19937& random) {
  Memory written;
  for (const std::vector<Slice>& contents : cut_at_random(slices, random)) {
    Memory parcel;
    apply_copies(plan_packing(view_of(rank), contents), memory, parcel);
    EXPECT_TRUE(parcel == expected_parcel(rank.layout, contents));
    apply_copies(plan_unpacking(view_of(rank), contents), parcel, written);
  }
  return written;
}

int blocks_needed(const Pool& pool, int tokens) {
  return ceil_div(pool.ring_pages > 0 ? pool.ring_pages : ceil_div(tokens, pool.page_tokens), pool.pages_per_block);
}

std::vector<int> shuffled_ids(int count, std::mt19937& random) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  // Pages in order are what lets runs join, so they must be common too.
  if (random() % 3 != 0) std::shuffle(ids.begin(), ids.end(), random);
  return ids;
}

PageTable take_pages(const Pool& pool, int tokens, std::vector<int>& free_blocks) {
  PageTable table;
  for (int index = 0; index < ceil_div(tokens, pool.page_tokens); ++index) {
    const int page = pool.ring_pages > 0 ? index % pool.ring_pages : index;
    table.push_back(free_blocks.at(page / pool.pages_per_block) * pool.pages_per_block + page % pool.pages_per_block);
  }
  free_blocks.erase(free_blocks.begin(), free_blocks.begin() + blocks_needed(pool, tokens));
  return table;
}

// With more ranks than heads, or a count that does not divide, ranks overlap.
Range heads_of_rank(int heads, int rank, int ranks) {
  return {heads * rank / ranks, ceil_div(heads * (rank + 1), ranks)};
}

CacheLayout lay_out_pool(const Instance& instance, const Pool& pool, int stage, int tensor_rank, int pages) {
  std::vector<Part> whole;
  for (const Part& part : pool.parts) {
    if (part.layer * instance.stages / instance.layers == stage) whole.push_back(part);
  }
  std::ranges::stable_sort(whole, {}, &Part::layer);
  std::vector<Part> shards = whole;
  for (Part& shard : shards) shard.heads = heads_of_rank(shard.heads, tensor_rank, instance.tensor_ranks).size();
  CacheLayout layout = make_layout(shards, {pool.page_tokens, pages, pool.order});
  for (size_t index = 0; index < whole.size(); ++index) {
    layout.placements[index].part = whole[index];
    layout.placements[index].heads = heads_of_rank(whole[index].heads, tensor_rank, instance.tensor_ranks);
  }
  return layout;
}

Rank make_rank(const Instance& instance, int stage, int tensor_rank, int tokens, std::mt19937& random) {
  constexpr int64_t kPaddingTail = 24;
  int slots = 0;
  int64_t slot_bytes = 0;
  for (const Pool& pool : instance.pools) {
    slots += blocks_needed(pool, tokens) + pool.spare_blocks;
    slot_bytes = std::max(slot_bytes, page_bytes(whole_shares(pool.parts), pool.page_tokens) + kPaddingTail);
  }
  std::vector<int> free_blocks = shuffled_ids(slots, random);
  Rank rank;
  for (const Pool& pool : instance.pools) {
    const int blocks = blocks_needed(pool, tokens) + pool.spare_blocks;
    if (!instance.overlaid) free_blocks = shuffled_ids(blocks, random);
    const int pages = instance.overlaid ? 1 : blocks * pool.pages_per_block;
    const CacheLayout layout = lay_out_pool(instance, pool, stage, tensor_rank, pages);
    for (Placement placement : layout.placements) {
      placement.pool = count_of(rank.tables);
      if (instance.overlaid) {
        placement.page_stride = slot_bytes;
      } else {
        placement.offset += rank.layout.bytes;
      }
      rank.layout.placements.push_back(placement);
    }
    rank.layout.bytes = instance.overlaid ? slots * slot_bytes : rank.layout.bytes + layout.bytes;
    rank.tables.push_back(take_pages(pool, tokens, free_blocks));
  }
  std::ranges::stable_sort(rank.layout.placements, {}, [](const Placement& placed) { return placed.part.layer; });
  return rank;
}

}  // namespace

std::vector<Rank> make_ranks(const Instance& instance, int tokens, std::mt19937& random) {
  std::vector<Rank> ranks;
  for (int stage = 0; stage < instance.stages; ++stage) {
    for (int rank = 0; rank < instance.tensor_ranks; ++rank) {
      ranks.push_back(make_rank(instance, stage, rank, tokens, random));
    }
  }
  return ranks;
}

void expect_exact_transfer(const std::vector<Rank>& sources, const std::vector<Rank>& destinations, Range tokens,
                           std::mt19937& random) {
  std::vector<CacheView> views;
  std::vector<const CacheLayout*> layouts;
  std::vector<Memory> memories;
  for (const Rank& source : sources) {
    std::map<int, std::set<PageId>> pages;
    views.push_back(view_of(source));
    layouts.push_back(&source.layout);
    memories.push_back(needed_cells(source, tokens, pages));
  }
  const size_t packer = random() % sources.size();
  const std::vector<Slice> offered = missing_slices(sources[packer].layout, tokens);
  EXPECT_TRUE(through_parcels(sources[packer], memories[packer], offered, random) == memories[packer]);

  for (const Rank& destination : destinations) {
    check_pairing(layouts, destination.layout);
    const Memory expected = expected_writes(destination, tokens);
    const std::vector<Slice> slices = missing_slices(destination.layout, tokens);
    const std::vector<std::vector<CopyRun>> runs = plan_copies(views, view_of(destination), slices);
    Memory written;
    for (size_t source = 0; source < sources.size(); ++source) apply_copies(runs.at(source), memories[source], written);
    EXPECT_TRUE(through_parcels(destination, written, slices, random) == written);
    expect_complete(std::move(written), destination, slices, expected);
    if (testing::Test::HasFailure()) return;
  }
}

}  // namespace estafet::planner_oracle
