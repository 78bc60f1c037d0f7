#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cache/prefix_hash.h"

namespace estafet {

// A sequence's tokens, and the hash of any prefix of them. Each token is hashed once, in links whose length depends on
// no setting, so instances of any block size agree on the hashes.
class TokenChain {
 public:
  static constexpr int kLinkTokens = 16;

  explicit TokenChain(std::span<const TokenId> tokens = {}, std::string_view salt = {});

  const std::vector<TokenId>& tokens() const { return tokens_; }
  int size() const { return count_of(tokens_); }

  void append(std::span<const TokenId> tokens);
  // Of the salt and the first `count` tokens.
  PrefixHash hash(int count) const;

 private:
  std::vector<TokenId> tokens_;
  std::vector<PrefixHash> links_;  // after 0, kLinkTokens, ... tokens
};

}  // namespace estafet
