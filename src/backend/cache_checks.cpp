#include "backend/cache_checks.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {
namespace {

void check_in_cache(const CacheLayout& layout, const ZeroRun& pieces) {
  if (pieces.count == 0) return;
  const int64_t last = pieces.offset + (pieces.count - 1) * pieces.stride;
  ESTAFET_CHECK(pieces.bytes >= 0 && std::min(pieces.offset, last) >= 0);
  ESTAFET_CHECK(std::max(pieces.offset, last) <= layout.bytes - pieces.bytes);
}

}  // namespace

void check_sources(const CacheLayout& layout, std::span<const CopyRun> runs) {
  for (const CopyRun& run : runs) check_in_cache(layout, {run.source, run.bytes, run.count, run.source_stride});
}

void check_destinations(const CacheLayout& layout, std::span<const CopyRun> runs) {
  for (const CopyRun& run : runs) {
    check_in_cache(layout, {run.destination, run.bytes, run.count, run.destination_stride});
  }
}

void check_destinations(const CacheLayout& layout, std::span<const ZeroRun> runs) {
  for (const ZeroRun& run : runs) check_in_cache(layout, run);
}

void check_pages(const CacheLayout& layout, int pool, const BatchEntry& entry, int first_page) {
  const auto check = [&](PageId page) { ESTAFET_CHECK(page >= 0 && page < layout.pools[pool].pages); };
  if (layout.pools[pool].retention == Retention::kState) {
    ESTAFET_CHECK(!entry.saves.empty() && entry.saves.back().tokens == entry.position + entry.count);
    if (entry.position > 0) check(entry.state);
    for (const StateSave& save : entry.saves) check(save.page);
    return;
  }
  const int needed = ceil_div(entry.position + entry.count, layout.block_size);
  ESTAFET_CHECK(pool < count_of(entry.tables) && needed <= count_of(entry.tables[pool]));
  for (int index = std::max(first_page, layout.live_pages(pool, entry.position).begin); index < needed; ++index) {
    check(entry.tables[pool][index]);
  }
}

PartIndex::PartIndex(const CacheLayout& layout) {
  for (const Placement& placement : layout.placements) layers_[placement.part.layer].push_back(&placement);
}

const Placement& PartIndex::at(int layer, std::string_view name) const {
  const std::vector<const Placement*>& placements = layers_.at(layer);
  const auto found = std::ranges::find_if(placements, [&](const Placement* each) { return each->part.name == name; });
  ESTAFET_CHECK(found != placements.end());
  return **found;
}

}  // namespace estafet
