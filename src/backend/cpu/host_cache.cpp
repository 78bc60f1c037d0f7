#include "backend/cpu/host_cache.h"

#include <algorithm>

#include "base/error.h"
#include "cache/host_copy.h"

namespace estafet::cpu {

HostCache::HostCache(std::span<const PartShare> parts, const PageGeometry& geometry)
    : layout_(make_layout(parts, geometry)), memory_(layout_) {
  for (const Placement& placement : layout_.placements) layers_[placement.part.layer].push_back(&placement);
}

void HostCache::copy_to_host(std::span<const CopyRun> runs, std::byte* host) const {
  for (const CopyRun& run : runs) check_bounds({run.source, run.bytes, run.count, run.source_stride});
  copy_runs(runs, memory_.data(), host);
}

void HostCache::copy_from_host(std::span<const CopyRun> runs, const std::byte* host) {
  for (const CopyRun& run : runs) check_bounds({run.destination, run.bytes, run.count, run.destination_stride});
  copy_runs(runs, host, memory_.data());
}

void HostCache::zero(std::span<const ZeroRun> runs) {
  for (const ZeroRun& run : runs) check_bounds(run);
  zero_runs(runs, memory_.data());
}

void HostCache::copy_page(const PageCopy& copy) { copy_from_host(page_copy_runs(layout_, copy), memory_.data()); }

void HostCache::check_bounds(const ZeroRun& pieces) const {
  if (pieces.count == 0) return;
  const int64_t last = pieces.offset + (pieces.count - 1) * pieces.stride;
  ESTAFET_CHECK(pieces.bytes >= 0 && std::min(pieces.offset, last) >= 0);
  ESTAFET_CHECK(std::max(pieces.offset, last) <= layout_.bytes - pieces.bytes);
}

PartCells HostCache::cells(int layer, std::string_view name) const {
  const std::vector<const Placement*>& placements = layers_.at(layer);
  const auto found = std::ranges::find(placements, name, [](const Placement* each) { return each->part.name; });
  ESTAFET_CHECK(found != placements.end());
  return {memory_.data(), *found};
}

void HostCache::check_pages(const BatchEntry& entry) const {
  for (int pool = 0; pool < count_of(layout_.pools); ++pool) {
    const auto check = [&](PageId page) { ESTAFET_CHECK(page >= 0 && page < layout_.pools[pool].pages); };
    if (layout_.pools[pool].retention == Retention::kState) {
      ESTAFET_CHECK(!entry.saves.empty() && entry.saves.back().tokens == entry.position + entry.count);
      if (entry.position > 0) check(entry.state);
      for (const StateSave& save : entry.saves) check(save.page);
      continue;
    }
    const int needed = ceil_div(entry.position + entry.count, layout_.block_size);
    ESTAFET_CHECK(pool < count_of(entry.tables) && needed <= count_of(entry.tables[pool]));
    for (int index = layout_.live_pages(pool, entry.position).begin; index < needed; ++index) {
      check(entry.tables[pool][index]);
    }
  }
}

}  // namespace estafet::cpu
