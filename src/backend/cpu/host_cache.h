#pragma once

#include <span>
#include <string_view>

#include "backend/batch.h"
#include "backend/cache_checks.h"
#include "backend/cache_memory.h"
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

}  // namespace estafet::cpu
