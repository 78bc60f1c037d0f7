#pragma once

#include <cstdint>

#include "cache/layout.h"
#include "cache/token_chain.h"

namespace estafet {

// How all sequences use a cache.
class CachePolicy {
 public:
  // The state in use, the one that a step starts from, and the one that is kept for a peer.
  static constexpr int kStatesAtOnce = 3;
  // A prompt leaves a state snapshot within this many tokens of its end, and of any point in its resumable tail.
  static constexpr int kSnapshotSpacing = 256;
  // Windows and states are cached for only this many tokens at a prompt's end, so they do not grow with it.
  static constexpr int kResumableTail = 1024;

  // `match_unit` divides the block size, or is 0 for the block size. `lookahead` is the most tokens of one sequence
  // that steps in flight can have.
  CachePolicy(const CacheLayout& layout, int match_unit, int lookahead);

  const CacheLayout& layout() const { return *layout_; }
  // Cached prefixes end on multiples of this.
  int match_unit() const { return match_unit_; }

  // The most pages of a pool that a sequence of `tokens` tokens must hold at one time.
  int pages_at_once(int pool, int tokens) const;
  int64_t bytes_at_once(int tokens) const;
  // The longest sequence, up to `limit` tokens, that the cache can hold.
  int longest_sequence(int limit) const;

 private:
  PageCounts footprint(int tokens) const;

  const CacheLayout* layout_;
  int match_unit_;
  int lookahead_;
};

// What a sequence must be able to give to a peer.
enum class Sharing : uint8_t {
  kNone,
  kPrompt,  // all of the prompt but its last token
  kLatest,  // at any time, the whole links of its chain that are computed
};

// How one sequence uses a cache.
struct CacheUse {
  int prompt_length = 0;
  uint64_t scope = 0;  // sequences find only the pages of their own scope
  bool reads = true;
  bool snapshots = true;
  Sharing sharing = Sharing::kNone;

  PrefixHash key(const TokenChain& chain, int tokens) const {
    const PrefixHash hash = chain.hash(tokens);
    return {hash.high, hash.low ^ scope};
  }
};

}  // namespace estafet
