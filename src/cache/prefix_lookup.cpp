#include "cache/prefix_lookup.h"

#include <algorithm>

namespace estafet {

Start PrefixLookup::find(Loadable loadable) const {
  // The last token always runs, for its logits.
  const int reach = use_.reads ? whole_page_reach(chain_.size() - 1) : 0;
  Start start = use_.reads ? find_cached(reach) : Start{};
  // A prompt that is cached as far as matching allows loads nothing.
  const int minimum = std::max(loadable.minimum, start.cached > 0 ? unit_ : 1);
  if (loadable.tokens - start.cached >= minimum) start = find_load(reach, loadable.tokens);
  start.hits.resize(layout_.pools.size());
  return start;
}

Start PrefixLookup::find_cached(int reach) const {
  const int fork = layout_.pool_of(Retention::kAll) ? reach : 0;
  const int past_reach = std::min(reach + layout_.block_size, chain_.size());
  for (int tokens = candidate_below(past_reach); tokens > 0; tokens = candidate_below(tokens)) {
    if (std::optional<PageTables> hits = collect(tokens, tokens)) {
      return {.cached = tokens, .hits = std::move(*hits), .fork = fork > tokens ? fork : 0};
    }
  }
  return {.fork = fork};
}

// A load fills whole pages of its own. It brings the state, and windows too unless they reach back into the cache.
Start PrefixLookup::find_load(int reach, int loaded) const {
  const int block_size = layout_.block_size;
  const int most = layout_.pool_of(Retention::kAll) ? std::min(reach, (loaded - 1) / block_size * block_size) : 0;
  for (int tokens = most; tokens > 0; tokens -= block_size) {
    if (std::optional<PageTables> hits = collect(tokens, loaded)) {
      return {.cached = tokens, .load = {tokens, loaded}, .hits = std::move(*hits)};
    }
  }
  return {.load = {0, loaded}};
}

// How far the pool that keeps all rows has whole pages. Without such a pool, nothing limits the reach.
int PrefixLookup::whole_page_reach(int limit) const {
  const std::optional<int> pool = layout_.pool_of(Retention::kAll);
  int reach = 0;
  for (int next = layout_.block_size; next <= limit; next += layout_.block_size) {
    if (pool && pools_.find(*pool, use_.key(chain_, next)) == kNoPage) break;
    reach = next;
  }
  return reach;
}

// Besides multiples of the unit, a prefix can end where a peer handed this prompt over.
int PrefixLookup::candidate_below(int tokens) const {
  const int multiple = (tokens - 1) / unit_ * unit_;
  const int handed_over = use_.prompt_length - 1;
  return handed_over < tokens ? std::max(multiple, handed_over) : multiple;
}

// The pages of the first `tokens` tokens that are live at `position`. Those that are most often missing go first.
std::optional<PageTables> PrefixLookup::collect(int tokens, int position) const {
  PageTables tables(layout_.pools.size());
  if (const auto pool = layout_.pool_of(Retention::kState); pool && tokens == position) {
    tables[*pool] = {pools_.find(*pool, use_.key(chain_, tokens))};
    if (tables[*pool].front() == kNoPage) return std::nullopt;
  }
  for (const Retention retention : {Retention::kWindow, Retention::kAll}) {
    for (int pool = 0; pool < count_of(tables); ++pool) {
      if (layout_.pools[pool].retention != retention) continue;
      if (!collect_rows(pool, tokens, position, tables[pool])) return std::nullopt;
    }
  }
  return tables;
}

bool PrefixLookup::collect_rows(int pool, int tokens, int position, PageTable& table) const {
  const int block_size = layout_.block_size;
  const int first_token = layout_.pools[pool].first_live_token(position);
  for (int index = ceil_div(tokens, block_size) - 1; index >= first_token / block_size; --index) {
    const PrefixHash key = use_.key(chain_, std::min(tokens, (index + 1) * block_size));
    const PageId page = pools_.find(pool, key, std::max(first_token, index * block_size));
    if (page == kNoPage) return false;
    if (table.empty()) table.resize(index + 1, kNoPage);
    table[index] = page;
  }
  return true;
}

}  // namespace estafet
