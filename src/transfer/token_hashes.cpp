#include "transfer/token_hashes.h"

#include <algorithm>

namespace estafet {

TokenHashes TokenHashes::of(const TokenChain& chain, int tokens) {
  TokenHashes result{.tokens = tokens};
  for (int hashed = 0; hashed < tokens; hashed += TokenChain::kLinkTokens) {
    result.hashes.push_back(chain.hash(std::min(hashed + TokenChain::kLinkTokens, tokens)));
  }
  return result;
}

int TokenHashes::matching(const TokenHashes& other) const {
  const auto equal = static_cast<int>(std::ranges::mismatch(hashes, other.hashes).in1 - hashes.begin());
  return std::max(0, std::min({equal * TokenChain::kLinkTokens, tokens, other.tokens}));
}

}  // namespace estafet
