#include "transfer/planner.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/types.h"
#include "transfer/run_builder.h"

namespace estafet {
namespace {

// The heads of one destination part that one source gives.
struct Share {
  int source = 0;
  const Placement* placement = nullptr;
  Range heads;
};

const Placement& placement_of(const CacheLayout& layout, const Slice& slice) {
  ESTAFET_CHECK(slice.placement >= 0 && slice.placement < count_of(layout.placements));
  return layout.placements[slice.placement];
}

PagedPart paged_part(const CacheView& view, const Placement& placement) {
  ESTAFET_CHECK(placement.pool >= 0 && placement.pool < count_of(view.tables));
  return {placement, view.tables[placement.pool]};
}

template <typename Value>
void require_same(const Part& part, const char* property, const Value& ours, const Value& theirs) {
  if (ours == theirs) return;
  fail(ErrorKind::kUnsupported,
       "cache part '{}' of layer {} differs in its {}: {} at the destination, {} at the source. Start both instances "
       "with the same model and cache dtype",
       part.name, part.layer, property, ours, theirs);
}

void require_same_form(const Part& ours, const Part& theirs) {
  const auto retention = [](const Part& part) {
    if (part.retention == Retention::kWindow) return fmt::format("a window of {}", part.window);
    return std::string(part.retention == Retention::kAll ? "all rows" : "a state");
  };
  require_same(ours, "encoding", ours.encoding, theirs.encoding);
  require_same(ours, "cell size in bytes", ours.cell_bytes, theirs.cell_bytes);
  require_same(ours, "head count", ours.heads, theirs.heads);
  require_same(ours, "tokens per row", ours.tokens_per_row, theirs.tokens_per_row);
  require_same(ours, "tiling", ours.tiled, theirs.tiled);
  require_same(ours, "retention", retention(ours), retention(theirs));
}

// Everything that the sources hold of a part.
std::vector<Share> find_holders(std::span<const CacheLayout* const> sources, const Part& part) {
  std::vector<Share> holders;
  for (int source = 0; source < count_of(sources); ++source) {
    for (const Placement& held : sources[source]->placements) {
      if (held.part.layer != part.layer || held.part.name != part.name) continue;
      require_same_form(part, held.part);
      holders.push_back({source, &held, held.heads});
    }
  }
  return holders;
}

// Covers the wanted heads with the fewest holders. Equal replicas take turns by layer, which spreads the load.
std::vector<Share> choose_shares(std::span<const CacheLayout* const> sources, const Part& part, Range wanted) {
  const std::vector<Share> holders = find_holders(sources, part);
  std::vector<Share> shares;
  for (int head = wanted.begin; head < wanted.end; head = shares.back().heads.end) {
    std::vector<Share> widest;
    for (const Share& holder : holders) {
      if (head < holder.heads.begin || head >= holder.heads.end) continue;
      const Range heads{head, std::min(holder.heads.end, wanted.end)};
      if (!widest.empty() && heads.end > widest.front().heads.end) widest.clear();
      if (widest.empty() || heads == widest.front().heads) widest.push_back({holder.source, holder.placement, heads});
    }
    if (widest.empty()) {
      fail(ErrorKind::kUnsupported,
           "no source holds head {} of cache part '{}' of layer {}. Start both instances with the same model", head,
           part.name, part.layer);
    }
    shares.push_back(widest[static_cast<size_t>(part.layer) % widest.size()]);
  }
  return shares;
}

// For each pool, the stretch of its page table that `slices` write to. A state fills its page, so it is left out.
std::vector<Range> received_pages(const CacheView& view, std::span<const Slice> slices) {
  std::vector<Range> by_pool(view.tables.size());
  for (const Slice& slice : slices) {
    const Placement& placement = placement_of(*view.layout, slice);
    if (slice.rows.empty() || placement.part.retention == Retention::kState) continue;
    const Range pages{slice.rows.begin / placement.rows_per_page, ceil_div(slice.rows.end, placement.rows_per_page)};
    Range& hull = by_pool.at(placement.pool);
    hull = hull.empty() ? pages : Range{std::min(hull.begin, pages.begin), std::max(hull.end, pages.end)};
  }
  return by_pool;
}

// The rows of `pages` before and after `filled`. A table that repeats its pages is a ring, and a row that shares its
// place in one with another is left out.
std::array<Range, 2> unfilled_rows(const PagedPart& paged, Range pages, Range filled) {
  ESTAFET_CHECK(pages.end <= count_of(paged.table));
  int distinct_pages = 1;
  while (distinct_pages < pages.size() && paged.table[pages.begin + distinct_pages] != paged.table[pages.begin]) {
    ++distinct_pages;
  }
  const int rows_per_page = paged.placement.rows_per_page;
  const int capacity = distinct_pages * rows_per_page;
  const Range after{filled.end, std::min(pages.end * rows_per_page, filled.begin + capacity)};
  if (paged.placement.part.retention != Retention::kWindow) return {Range{}, after};
  return {Range{std::max(pages.begin * rows_per_page, after.end - capacity), filled.begin}, after};
}

int64_t slice_bytes(const Placement& placement, const Slice& slice) {
  return slice.rows.empty() ? 0 : placement.part.cell_bytes * slice.rows.size() * slice.heads_in(placement).size();
}

// A slice's place in a parcel: a single page, of which only its cells exist.
Placement parcel_placement(const Placement& placement, const Slice& slice, int64_t offset) {
  const Range rows = slice.rows;
  const int64_t cell_bytes = placement.part.cell_bytes;
  return {.part = placement.part,
          .heads = slice.heads_in(placement),
          .rows_per_page = rows.end,
          .offset = offset - rows.begin * cell_bytes,
          .row_stride = cell_bytes,
          .head_stride = rows.size() * cell_bytes};
}

std::vector<ZeroRun> destinations_of(const std::vector<CopyRun>& runs) {
  std::vector<ZeroRun> zeroes;
  zeroes.reserve(runs.size());
  for (const CopyRun& run : runs) zeroes.push_back({run.destination, run.bytes, run.count, run.destination_stride});
  return zeroes;
}

}  // namespace

std::vector<Slice> missing_slices(const CacheLayout& layout, Range tokens) {
  std::vector<Slice> slices;
  for (int index = 0; index < count_of(layout.placements); ++index) {
    const Range rows = missing_rows(layout.placements[index].part, tokens);
    if (!rows.empty()) slices.push_back({index, rows});
  }
  return slices;
}

void check_pairing(std::span<const CacheLayout* const> sources, const CacheLayout& destination) {
  for (const Placement& placement : destination.placements) choose_shares(sources, placement.part, placement.heads);
}

std::vector<std::vector<PartHeads>> choose_sources(std::span<const CacheLayout* const> sources,
                                                   const CacheLayout& destination) {
  std::vector<std::vector<PartHeads>> by_source(sources.size());
  for (const Placement& wanted : destination.placements) {
    for (const Share& share : choose_shares(sources, wanted.part, wanted.heads)) {
      by_source[share.source].push_back({wanted.part.layer, wanted.part.name, share.heads});
    }
  }
  return by_source;
}

std::optional<CacheLayout> narrow_layout(const CacheLayout& layout, std::span<const PartHeads> wanted) {
  if (wanted.size() > layout.placements.size()) return std::nullopt;
  CacheLayout narrow = layout;
  narrow.placements.clear();
  for (const auto& [layer, name, heads] : wanted) {
    const auto held = std::ranges::find_if(
        layout.placements, [&](const Placement& each) { return each.part.layer == layer && each.part.name == name; });
    if (held == layout.placements.end() || heads.empty() || heads.begin < held->heads.begin ||
        heads.end > held->heads.end) {
      return std::nullopt;
    }
    Placement& placement = narrow.placements.emplace_back(*held);
    placement.offset += (heads.begin - held->heads.begin) * held->head_stride;
    placement.heads = heads;
  }
  return narrow;
}

std::vector<std::vector<CopyRun>> plan_copies(std::span<const CacheView> sources, const CacheView& destination,
                                              std::span<const Slice> slices) {
  std::vector<const CacheLayout*> layouts;
  layouts.reserve(sources.size());
  for (const CacheView& source : sources) layouts.push_back(source.layout);
  std::vector<RunBuilder> builders(sources.size());
  for (const Slice& slice : slices) {
    const Placement& wanted = placement_of(*destination.layout, slice);
    for (const Share& share : choose_shares(layouts, wanted.part, slice.heads_in(wanted))) {
      builders[share.source].add(paged_part(sources[share.source], *share.placement), paged_part(destination, wanted),
                                 slice.rows, share.heads);
    }
  }
  std::vector<std::vector<CopyRun>> runs;
  runs.reserve(builders.size());
  for (RunBuilder& builder : builders) runs.push_back(std::move(builder).finish());
  return runs;
}

std::vector<ZeroRun> plan_zeroing(const CacheView& destination, std::span<const Slice> slices) {
  const std::vector<Range> pages_by_pool = received_pages(destination, slices);
  const std::vector<Placement>& placements = destination.layout->placements;
  RunBuilder builder;
  for (int index = 0; index < count_of(placements); ++index) {
    const Placement& placement = placements[index];
    const Range pages = pages_by_pool.at(placement.pool);
    if (pages.empty() || placement.part.retention == Retention::kState) continue;
    const auto slice = std::ranges::find(slices, index, &Slice::placement);
    // Only a part with compressed rows can share received pages and yet have no row in them.
    if (slice == slices.end() && (placement.part.tiled || placement.part.tokens_per_row == 1)) continue;
    const int first_row = pages.begin * placement.rows_per_page;
    const Range filled = slice == slices.end() ? Range{first_row, first_row} : slice->rows;
    const PagedPart paged = paged_part(destination, placement);
    for (const Range rows : unfilled_rows(paged, pages, filled)) builder.add(paged, paged, rows, placement.heads);
  }
  return destinations_of(std::move(builder).finish());
}

std::vector<ZeroRun> plan_blanking(const CacheView& destination, std::span<const Slice> slices) {
  return destinations_of(plan_unpacking(destination, slices));
}

int64_t parcel_bytes(const CacheLayout& layout, std::span<const Slice> slices) {
  int64_t bytes = 0;
  for (const Slice& slice : slices) bytes += slice_bytes(placement_of(layout, slice), slice);
  return bytes;
}

std::vector<CopyRun> plan_packing(const CacheView& source, std::span<const Slice> slices) {
  constexpr std::array<PageId, 1> kOnlyPage{0};
  RunBuilder builder;
  int64_t offset = 0;
  for (const Slice& slice : slices) {
    const Placement& placement = placement_of(*source.layout, slice);
    const Placement in_parcel = parcel_placement(placement, slice, offset);
    builder.add(paged_part(source, placement), {in_parcel, kOnlyPage}, slice.rows, in_parcel.heads);
    offset += slice_bytes(placement, slice);
  }
  return std::move(builder).finish();
}

std::vector<CopyRun> plan_unpacking(const CacheView& destination, std::span<const Slice> slices) {
  std::vector<CopyRun> runs = plan_packing(destination, slices);
  for (CopyRun& run : runs) {
    std::swap(run.source, run.destination);
    std::swap(run.source_stride, run.destination_stride);
  }
  return runs;
}

}  // namespace estafet
