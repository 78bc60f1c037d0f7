#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "cache/prefix_lookup.h"

namespace estafet {

// One admitted sequence's pages in the state pool. Steps update a working page in place, and also save the state
// wherever it is wanted later: as a snapshot for the prefix cache, or for a peer. A saved page is never written again.
class StatePages {
 public:
  // What the constructor allocates.
  static int pages_needed(const CacheUse& use, const Start& start);

  StatePages(PagePools& pools, int pool, int match_unit, const CacheUse& use, const Start& start);

  // The page that the next chunk starts from.
  PageId current() const { return current_.page.id(); }
  // Where the next chunk saves the state. Snapshots are left out while the pool has no room.
  std::vector<StateSave> plan(Range chunk);
  // For a chunk that may be cut short after any token: each gets a page, for which the pool must have room.
  std::vector<StateSave> plan_draft(Range chunk);
  // Publishes the snapshots up to `computed`, and lets go of what finished steps have used.
  void retire(const TokenChain& chain, int computed);
  // The page that is kept for a peer, if it is for the state after `tokens` tokens; or kNoPage.
  PageId shared_at(int tokens) const { return shared_.tokens == tokens ? shared_.page.id() : kNoPage; }

 private:
  // From the least reason to keep a saved state to the most.
  enum class Worth : uint8_t { kNone, kUntilTheNext, kLasting };

  struct Saved {
    int tokens = 0;
    PageRef page;
    Worth worth = Worth::kNone;
    bool shared = false;
  };

  std::map<int, Saved> wanted_in(Range chunk) const;
  void keep_verified(int computed);
  void publish(const TokenChain& chain, const Saved& saved);

  PagePools* pools_;
  int pool_;
  int unit_;
  CacheUse use_;
  int fork_;
  PageRef working_;
  Saved current_;
  Saved shared_;
  std::deque<Saved> in_flight_;   // each is held until its `tokens` are computed
  std::vector<PageRef> drafted_;  // the states after each token of a chunk that starts from current_
  std::optional<PrefixHash> latest_snapshot_;
};

}  // namespace estafet
