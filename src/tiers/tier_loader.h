#pragma once

#include <deque>
#include <list>
#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tiers/tier_saver.h"

namespace estafet {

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
  bool knows(SequenceId id) const { return visits_.contains(id); }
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

  struct Visit {
    uint64_t serial = 0;
    SharedPages pages;
    std::vector<Piece> pieces;
    int started = 0;
    int finished = 0;
    bool foreign_arithmetic = false;
  };

  // Null if it is over.
  Visit* find(SequenceId id, uint64_t serial);
  void search(SequenceId id, uint64_t serial, const Survey& survey);
  void start_pieces(SequenceId id, uint64_t serial);
  void copy_in(SequenceId id, uint64_t serial, const Piece& piece, const EntryPtr& entry);
  void finish_piece(SequenceId id, uint64_t serial, const Piece& piece, bool loaded);

  TierContext& context_;
  const TierSaver& saver_;
  std::unordered_map<SequenceId, Visit> visits_;
  uint64_t next_serial_ = 0;
  std::list<PageRef> being_filled_;
  std::deque<TierEvent> events_;
};

}  // namespace estafet
