#pragma once

#include <utility>

#include "tiers/tier_loader.h"

namespace estafet {

// An engine's storage tiers. Like the engine's core they are deterministic, and are used with the engine locked.
struct Tiers {
  Tiers(TierOptions options, TierHost host, PagePools& pools, int match_unit, BlockJournal& journal)
      : context(std::move(options), std::move(host), pools, match_unit, journal) {}
  Tiers(const Tiers&) = delete;
  Tiers& operator=(const Tiers&) = delete;

  void forget(SequenceId id) {
    saver.forget(id);
    loader.cancel(id);
  }

  TierStatistics statistics() const {
    TierStatistics statistics = context.store.statistics();
    statistics.pending_stores += saver.copies();
    return statistics;
  }

  TierContext context;
  TierSaver saver{context};
  TierLoader loader{context, saver};
};

}  // namespace estafet
