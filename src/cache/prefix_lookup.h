#pragma once

#include "cache/page_pools.h"
#include "cache/policy.h"

namespace estafet {

// KV for this many leading tokens can be loaded from elsewhere, if at least `minimum` of them are not cached.
struct Loadable {
  int tokens = 0;
  int minimum = 1;
};

// Where a sequence can begin.
struct Start {
  int cached = 0;
  Range load;       // empty, or from `cached` on
  PageTables hits;  // what is needed of the first `cached` tokens; the last page of a table may be partly filled
  // Unless 0, the pool of all rows matches this far and the others do not. Prompts diverge here, so the sequence saves
  // its windows and its state as it passes.
  int fork = 0;

  // The tokens that it has when its first step runs.
  int position() const { return load.empty() ? cached : load.end; }
};

// Finds the longest prefix of a sequence that every pool has.
class PrefixLookup {
 public:
  PrefixLookup(const PagePools& pools, const CachePolicy& policy, const TokenChain& chain, const CacheUse& use)
      : pools_(pools), layout_(policy.layout()), unit_(policy.match_unit()), chain_(chain), use_(use) {}

  Start find(Loadable loadable) const;

 private:
  Start find_cached(int reach) const;
  Start find_load(int reach, int loaded) const;
  int whole_page_reach(int limit) const;
  int candidate_below(int tokens) const;
  std::optional<PageTables> collect(int tokens, int position) const;
  bool collect_rows(int pool, int tokens, int position, PageTable& table) const;

  const PagePools& pools_;
  const CacheLayout& layout_;
  int unit_;
  const TokenChain& chain_;
  const CacheUse& use_;
};

}  // namespace estafet
