#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "cache/token_chain.h"
#include "tiers/entry.h"

namespace estafet {

// Finds where a sequence can resume from the tiers. It refers to nothing, so any thread may use it.
class Survey {
 public:
  // The first `tokens.begin` tokens are cached already, and it looks no further than `tokens.end`.
  Survey(const EntryFormat& format, const TokenChain& chain, Range tokens);

  int chunks() const { return std::max(chunks_.size(), 0); }
  // Every entry past that many tokens that might be of use.
  std::vector<EntryKey> keys(int past = 0) const;
  // The most tokens after which every pool has all that the next token needs, or 0.
  int boundary(const std::function<bool(const EntryKey&)>& has) const;

 private:
  struct Column {
    // How many entries, up to a boundary, that boundary needs.
    int span = 0;
    std::vector<EntryKey> keys;  // by chunk
  };

  int chunk_tokens_;
  Range chunks_;
  std::vector<Column> columns_;  // the longest span first
};

}  // namespace estafet
