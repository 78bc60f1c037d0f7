#pragma once

#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "cache/page_pools.h"
#include "cache/sequence_pages.h"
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

// Copies what sequences publish into the tiers. A published page holds only verified tokens and is never written again.
// It is pinned for the copy alone, so no page ever waits for a disk.
class TierSaver {
 public:
  explicit TierSaver(TierContext& context) : context_(context), sightings_(context.options.tracked_entries) {}

  // Stores what is new among the sequence's first `limit` tokens. `last` takes the state that it ends with, too.
  void save(SequenceId id, const SequencePages& sequence, int limit, bool last, Time now);
  void forget(SequenceId id) { progress_.erase(id); }
  // Whatever is computed from now on may rest on KV of other arithmetic.
  void on_foreign_arithmetic() { arithmetic_ = kMixedArithmetic; }

  int copies() const { return count_of(copying_); }
  bool is_copying(const EntryKey& key) const { return copying_.contains(key); }

 private:
  struct Progress {
    Time began;
    int computed_chunks = 0;  // at the last call
    std::vector<int> done;    // tokens, by pool
  };

  PageId find_page(const SequencePages& sequence, int pool, int end, bool last) const;
  bool is_seen_enough(const EntryKey& key);
  void copy_out(const EntryUse& use, int group, PageId page, int end);

  TierContext& context_;
  uint64_t arithmetic_ = arithmetic_tag(context_.options.arithmetic);
  std::unordered_map<SequenceId, Progress> progress_;
  std::unordered_map<EntryKey, PageRef, EntryKey::Hasher> copying_;
  RecentMap<int> sightings_;
};

struct TierFound {
  int tokens = 0;  // 0 for none
};

struct TierLoaded {
  bool foreign_arithmetic = false;
};

struct TierLoadFailed {
  int limit = 0;  // another attempt should stay within this many tokens, which is less than it tried for
};

struct TierEvent {
  SequenceId sequence = 0;
  std::variant<TierFound, TierLoaded, TierLoadFailed> news;
};

// Finds sequences' prefixes in the tiers, and brings them into pages. An entry is read and checked in host memory
// first, so a disk that hangs has no page in its hands.
class TierLoader {
 public:
  TierLoader(TierContext& context, const TierSaver& saver) : context_(context), saver_(saver) {}

  // Answered with TierFound. The first `tokens.begin` tokens are cached, and it looks no further than `tokens.end`.
  void look_up(SequenceId id, const TokenChain& chain, Range tokens);
  // Whether the sequence has been looked up, and neither loaded nor cancelled since.
  bool knows(SequenceId id) const { return lookups_.contains(id); }
  // Answered with TierLoaded or TierLoadFailed. `tokens` ends where TierFound said, or is empty and only cancels.
  void load(SequenceId id, const SequencePages& sequence, Range tokens, Time now);
  // No event follows. A page that is being filled stays pinned until that ends.
  void cancel(SequenceId id);

  std::optional<TierEvent> take_event();

 private:
  struct Piece {
    EntryUse use;
    int group = 0;
    int end = 0;
  };

  // From look_up() to the end of the load that follows it.
  struct Lookup {
    uint64_t serial = 0;  // tells a task of an earlier lookup of the same sequence that it is too late
    SharedPages pages;
    std::vector<Piece> pieces;
    int started = 0;
    int finished = 0;
    bool foreign_arithmetic = false;
  };

  // Null if it is over.
  Lookup* find(SequenceId id, uint64_t serial);
  void search(SequenceId id, uint64_t serial, const Survey& survey);
  void start_pieces(SequenceId id, uint64_t serial);
  void copy_in(SequenceId id, uint64_t serial, const Piece& piece, const EntryPtr& entry);
  void finish_piece(SequenceId id, uint64_t serial, const Piece& piece, bool loaded);

  TierContext& context_;
  const TierSaver& saver_;
  std::unordered_map<SequenceId, Lookup> lookups_;
  uint64_t next_serial_ = 0;
  std::list<PageRef> being_filled_;
  std::deque<TierEvent> events_;
};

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
