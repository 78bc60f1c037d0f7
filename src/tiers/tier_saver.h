#pragma once

#include <unordered_map>
#include <vector>

#include "cache/sequence_pages.h"
#include "tiers/tier_context.h"

namespace estafet {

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
    int searched = 0;
    std::vector<int> done;  // tokens, by pool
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

}  // namespace estafet
