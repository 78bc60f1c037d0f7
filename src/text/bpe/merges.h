#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/types.h"
#include "text/bpe/string_list.h"
#include "text/bpe/vocabulary.h"

namespace estafet::bpe {

class Merges {
 public:
  // `pairs` holds left, right, left, right... in order of priority.
  Merges(const StringList& pairs, const Vocabulary& vocabulary);

  // Merges the word that fills `tokens` from `start` on: the best pair first, and of equal pairs the leftmost.
  // Takes O(n log n), as a word may be the whole text.
  void apply(std::vector<TokenId>& tokens, size_t start) const;

 private:
  struct Merge {
    TokenId left = kNoToken;
    TokenId right = kNoToken;
    TokenId merged = kNoToken;
    uint32_t rank = 0;
  };

  size_t slot_of(TokenId left, TokenId right) const;

  std::vector<Merge> slots_;  // open addressing
};

}  // namespace estafet::bpe
