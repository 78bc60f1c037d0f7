#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cache/prefix_hash.h"

namespace estafet {

// How two instances compare tokens, whatever their block sizes: a prefix hash after every kStride tokens, and one
// after the last.
struct TokenHashes {
  static constexpr int kStride = 16;

  static TokenHashes of(std::span<const TokenId> tokens, std::string_view salt);

  // How many leading tokens are known to be the same in both.
  int matching(const TokenHashes& other) const;

  int tokens = 0;
  std::vector<PrefixHash> hashes;
};

}  // namespace estafet
