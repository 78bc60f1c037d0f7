#include "tiers/entry.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>

#include "base/error.h"
#include "base/hash.h"
#include "cache/part.h"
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
    if (is_drafters(placement.part)) groups_.resize(layout.pools.size() + 1);
    Group& group = is_drafters(placement.part) ? groups_.back() : groups_[placement.pool];
    group.pool = placement.pool;
    group.placements.push_back(index++);
    if (!is_state(placement.pool)) chunk_tokens_ = std::lcm(chunk_tokens_, placement.part.tokens_per_row);
  }
  ESTAFET_CHECK(layout.block_size % chunk_tokens_ == 0);
  for (int number = 0; number < count_of(groups_); ++number) {
    Group& group = groups_[number];
    std::ranges::sort(group.placements, {}, [&](int index) {
      return std::tie(layout.placements[index].part.layer, layout.placements[index].part.name);
    });
    std::string text = fmt::format("{}\n{}\n", identity, chunk_tokens_);
    for (const int index : group.placements) text += describe_for_key(layout.placements[index].part);
    group.digest = hash_of_bytes(text);
    group.bytes = parcel_bytes(layout, cells(number, 0, chunk_tokens_).slices);
  }
}

Range EntryFormat::ends_needed(int pool, Range tokens) const {
  const int last = tokens.end / chunk_tokens_;
  if (is_state(pool)) return {last, last + 1};
  return {std::max(tokens.begin, layout_->pools[pool].first_live_token(tokens.end)) / chunk_tokens_ + 1, last + 1};
}

std::vector<int> EntryFormat::groups_in(int pool) const {
  const int drafters = count_of(layout_->pools);
  if (drafters < count_of(groups_) && pool_of(drafters) == pool) return {drafters, pool};
  return {pool};
}

EntryKey EntryFormat::key(int group, const PrefixHash& prefix) const {
  const PrefixHash& digest = groups_[group].digest;
  return {prefix.high ^ digest.high, prefix.low ^ digest.low};
}

EntryUse EntryFormat::use(int group, const PrefixHash& prefix, int end, Time time) const {
  EntryUse use{.key = key(group, prefix), .bytes = groups_[group].bytes, .rank = time - std::chrono::nanoseconds(end)};
  if (group != pool_of(group)) {
    use.dispensable = true;
    // It outlasts the model's entry, so that no hit is without it.
    use.rank += std::chrono::nanoseconds(1);
  } else if (layout_->pools[group].retention == Retention::kAll && end % layout_->block_size == 0) {
    use.block = prefix.low;
  }
  return use;
}

int EntryFormat::page_index(int pool, int end) const { return is_state(pool) ? 0 : (end - 1) / layout_->block_size; }

CellSelection EntryFormat::cells(int group, PageId page, int end) const {
  const int pool = pool_of(group);
  CellSelection cells{.tables = PageTables(layout_->pools.size())};
  cells.tables[pool] = {page};
  const int first = (end - chunk_tokens_) % layout_->block_size;
  cells.slices.reserve(groups_[group].placements.size());
  for (const int index : groups_[group].placements) {
    const int unit = layout_->placements[index].part.tokens_per_row;
    cells.slices.push_back({index, is_state(pool) ? Range{0, 1} : Range{first / unit, (first + chunk_tokens_) / unit}});
  }
  return cells;
}

}  // namespace estafet
