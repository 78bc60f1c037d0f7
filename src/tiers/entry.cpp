#include "tiers/entry.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>

#include "base/error.h"
#include "base/hash.h"
#include "cache/token_chain.h"

namespace estafet {
namespace {

std::string describe_for_key(const Part& part) {
  return fmt::format("{} {} {} {} {:d} {} {} {} {}\n", part.layer, part.name, part.heads, part.tokens_per_row,
                     part.tiled, part.cell_bytes, part.encoding, static_cast<int>(part.retention), part.window);
}

}  // namespace

uint64_t arithmetic_tag(std::string_view arithmetic) { return checksum(arithmetic.data(), arithmetic.size()) | 1U; }

EntryFormat::EntryFormat(const CacheLayout& layout, std::string_view identity)
    : layout_(&layout), chunk_tokens_(TokenChain::kLinkTokens), groups_(layout.pools.size()) {
  for (int index = 0; const Placement& placement : layout.placements) {
    groups_[placement.pool].placements.push_back(index++);
    if (!is_state(placement.pool)) chunk_tokens_ = std::lcm(chunk_tokens_, placement.part.tokens_per_row);
  }
  ESTAFET_CHECK(layout.block_size % chunk_tokens_ == 0);
  for (int pool = 0; pool < count_of(groups_); ++pool) {
    Group& group = groups_[pool];
    std::ranges::sort(group.placements, {}, [&](int index) {
      return std::tie(layout.placements[index].part.layer, layout.placements[index].part.name);
    });
    std::string text = fmt::format("{}\n{}\n", identity, chunk_tokens_);
    for (const int index : group.placements) text += describe_for_key(layout.placements[index].part);
    group.digest = hash_of_bytes(text);
    group.bytes = parcel_bytes(layout, cells(pool, 0, chunk_tokens_).slices);
  }
}

Range EntryFormat::ends_needed(int pool, Range tokens) const {
  const int last = tokens.end / chunk_tokens_;
  if (is_state(pool)) return {last, last + 1};
  return {std::max(tokens.begin, layout_->pools[pool].first_live_token(tokens.end)) / chunk_tokens_ + 1, last + 1};
}

EntryKey EntryFormat::key(int pool, const PrefixHash& prefix) const {
  const PrefixHash& digest = groups_[pool].digest;
  return {prefix.high ^ digest.high, prefix.low ^ digest.low};
}

EntryUse EntryFormat::use(int pool, const PrefixHash& prefix, int end, Time time) const {
  EntryUse use{.key = key(pool, prefix), .bytes = groups_[pool].bytes, .rank = time - std::chrono::nanoseconds(end)};
  if (layout_->pools[pool].retention == Retention::kAll && end % layout_->block_size == 0) use.block = prefix.low;
  return use;
}

int EntryFormat::page_index(int pool, int end) const { return is_state(pool) ? 0 : (end - 1) / layout_->block_size; }

CellSelection EntryFormat::cells(int pool, PageId page, int end) const {
  CellSelection cells{.tables = PageTables(groups_.size())};
  cells.tables[pool] = {page};
  const int first = (end - chunk_tokens_) % layout_->block_size;
  cells.slices.reserve(groups_[pool].placements.size());
  for (const int index : groups_[pool].placements) {
    const int unit = layout_->placements[index].part.tokens_per_row;
    cells.slices.push_back({index, is_state(pool) ? Range{0, 1} : Range{first / unit, (first + chunk_tokens_) / unit}});
  }
  return cells;
}

}  // namespace estafet
