#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "backend/batch.h"
#include "backend/cache_checks.h"
#include "backend/cache_memory.h"
#include "backend/cpu/step.h"
#include "cache/paged_memory.h"

namespace estafet::cpu {

// Where one part's cells are. Heads count from the first that this rank holds.
struct PartCells {
  std::byte* memory = nullptr;
  const Placement* placement = nullptr;

  int64_t cell_bytes() const { return placement->part.cell_bytes; }
  int heads() const { return placement->heads.size(); }

  int64_t offset(const BatchEntry& entry, int row, int head) const {
    return placement->cell_offset(entry.tables[placement->pool], row, placement->heads.begin + head);
  }
  std::byte* at(const BatchEntry& entry, int row, int head) const { return memory + offset(entry, row, head); }
  // For a state part.
  std::byte* in_page(PageId page, int head) const {
    return memory + placement->cell_offset({&page, 1}, 0, placement->heads.begin + head);
  }
};

class HostCache final : public CacheMemory {
 public:
  HostCache(std::span<const PartShare> parts, const PageGeometry& geometry);

  const CacheLayout& layout() const override { return layout_; }
  void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const override;
  void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) override;
  void zero(std::span<const ZeroRun> runs) override;
  void copy_page(const PageCopy& copy) override;
  void stage(std::span<const CopyRun> runs, std::byte* host) override { copy_to_host(runs, host); }
  void discard(int pool, Range pages) override { memory_.discard(pool, pages); }

  PartCells cells(int layer, std::string_view name) const { return {memory_.data(), &parts_.at(layer, name)}; }
  // Aborts unless the entry has every page that a step will touch.
  void check_pages(const BatchEntry& entry) const;

 private:
  CacheLayout layout_;
  PagedMemory memory_;
  PartIndex parts_{layout_};
};

// The next two are for parts that are states of float32 values, all zero before a sequence's first token.

// One head's cell before the entry's first token, or null at the start of a sequence. advance_state() may overwrite it.
inline const float* starting_state(const PartCells& cells, const BatchEntry& entry, int head) {
  return entry.position == 0 ? nullptr : reinterpret_cast<const float*>(cells.in_page(entry.state, head));
}

// Takes some `values` of one head's cell through `run`, a whole entry, and leaves them in the page of each save.
// advance(state, rows) changes them in place, from what they are before those rows of the step to what they are after.
template <typename Advance>
void advance_state(const PartCells& cells, const TokenRun& run, int head, Range values, const Advance& advance) {
  const float* previous = starting_state(cells, *run.entry, head);
  Range rows{run.row, run.row};
  for (const StateSave& save : run.entry->saves) {
    auto* cell = reinterpret_cast<float*>(cells.in_page(save.page, head));
    if (previous == nullptr) {
      std::fill_n(cell + values.begin, values.size(), 0.0F);
    } else if (previous != cell) {
      std::copy_n(previous + values.begin, values.size(), cell + values.begin);
    }
    rows = {rows.end, run.row + save.tokens - run.position};
    advance(cell + values.begin, rows);
    previous = cell;
  }
}

}  // namespace estafet::cpu
