#include "transfer/token_hashes.h"

#include <algorithm>

namespace estafet {

TokenHashes TokenHashes::of(std::span<const TokenId> tokens, std::string_view salt) {
  TokenHashes result{.tokens = count_of(tokens)};
  PrefixHash hash = root_hash(salt);
  while (!tokens.empty()) {
    const size_t count = std::min<size_t>(kStride, tokens.size());
    hash = extend_hash(hash, tokens.first(count));
    result.hashes.push_back(hash);
    tokens = tokens.subspan(count);
  }
  return result;
}

int TokenHashes::matching(const TokenHashes& other) const {
  const auto equal = static_cast<int>(std::ranges::mismatch(hashes, other.hashes).in1 - hashes.begin());
  return std::max(0, std::min({equal * kStride, tokens, other.tokens}));
}

}  // namespace estafet
