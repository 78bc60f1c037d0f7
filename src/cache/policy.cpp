#include "cache/policy.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace estafet {

CachePolicy::CachePolicy(const CacheLayout& layout, int match_unit, int lookahead)
    : layout_(&layout), match_unit_(match_unit > 0 ? match_unit : layout.block_size), lookahead_(lookahead) {
  ESTAFET_CHECK(layout.block_size % match_unit_ == 0);
  if (!layout.pool_of(Retention::kState)) return;
  const int whole = match_unit_;
  match_unit_ = std::min(whole, kSnapshotSpacing);
  while (whole % match_unit_ != 0) --match_unit_;
}

int CachePolicy::pages_at_once(int pool, int tokens) const {
  const PoolLayout& kind = layout_->pools[pool];
  if (kind.retention == Retention::kState) return kStatesAtOnce;
  const int all = ceil_div(tokens, layout_->block_size);
  if (kind.retention == Retention::kAll) return all;
  // A window that is shared lags by up to a link, and may start anywhere in a page.
  const int64_t span = int64_t{kind.window} + TokenChain::kLinkTokens + lookahead_;
  return static_cast<int>(std::min<int64_t>(all, ceil_div<int64_t>(span, layout_->block_size) + 1));
}

int64_t CachePolicy::bytes_at_once(int tokens) const { return layout_->bytes_of(footprint(tokens)); }

int CachePolicy::longest_sequence(int limit) const {
  const auto lengths = std::views::iota(1, limit + 1);
  const auto too_long = std::ranges::partition_point(lengths, [&](int each) { return layout_->fits(footprint(each)); });
  return static_cast<int>(too_long - lengths.begin());
}

PageCounts CachePolicy::footprint(int tokens) const {
  PageCounts pages(layout_->pools.size());
  for (int pool = 0; pool < count_of(pages); ++pool) pages[pool] = pages_at_once(pool, tokens);
  return pages;
}

}  // namespace estafet
