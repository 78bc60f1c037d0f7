#pragma once

#include <functional>

#include "cache/page_pools.h"
#include "tiers/tier_store.h"

namespace estafet {

// What an engine gives its tiers.
struct TierHost {
  TierTaskRunner& runner;
  std::function<CellAccess&()> cells;  // only tasks call it
};

// What saving and loading share.
struct TierContext {
  TierContext(TierOptions tier_options, TierHost host, PagePools& page_pools, int unit, BlockJournal& journal)
      : options(std::move(tier_options)),
        runner(host.runner),
        cells(std::move(host.cells)),
        pools(page_pools),
        match_unit(unit),
        format(pools.layout(), options.identity),
        store(options, runner, journal) {}

  const TierOptions options;
  TierTaskRunner& runner;
  const std::function<CellAccess&()> cells;
  PagePools& pools;
  const int match_unit;
  const EntryFormat format;
  TierStore store;
};

}  // namespace estafet
