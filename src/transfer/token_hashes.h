#pragma once

#include <vector>

#include "cache/token_chain.h"

namespace estafet {

// How two instances compare tokens, whatever their block sizes: a prefix hash after every link of their chain,
// and one after the last token.
struct TokenHashes {
  static TokenHashes of(const TokenChain& chain, int tokens);

  // How many leading tokens are known to be the same in both.
  int matching(const TokenHashes& other) const;

  int tokens = 0;
  std::vector<PrefixHash> hashes;
};

}  // namespace estafet
