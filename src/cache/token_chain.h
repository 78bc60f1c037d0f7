#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace estafet {

// Stands for a salt and every token up to some position. It is cut from SHA-256, so a client cannot craft a prompt
// that hits another's KV.
struct PrefixHash {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const PrefixHash&) const = default;

  struct Hasher {
    size_t operator()(const PrefixHash& hash) const { return hash.low; }
  };
};

PrefixHash hash_of_bytes(std::string_view bytes);

// Content, such as a picture, that the tokens from `position` on stand for and do not spell out.
struct ChainInsert {
  int position = 0;
  int whole_run = 0;  // so many tokens from there on see each other, so no chunk may end among them
  PrefixHash content;
};

// A sequence's tokens, and the hash of any prefix of them. Each token is hashed once, in links whose length depends on
// no setting, so instances of any block size agree on the hashes.
class TokenChain {
 public:
  static constexpr int kLinkTokens = 16;

  // The inserts are in order. Each joins the hash with the token at its position.
  explicit TokenChain(std::span<const TokenId> tokens = {}, std::string_view salt = {},
                      std::vector<ChainInsert> inserts = {});

  const std::vector<TokenId>& tokens() const { return tokens_; }
  int size() const { return count_of(tokens_); }

  void append(std::span<const TokenId> tokens);
  // Of the salt, the first `count` tokens and their inserts.
  PrefixHash hash(int count) const;
  // Where a chunk of the tokens from `begin` to `end` must end instead, so as not to part a whole run: before the run
  // or, if it starts with the run, after it.
  int end_of_chunk(int begin, int end) const;

 private:
  PrefixHash extended(const PrefixHash& link, int begin, int end) const;

  std::vector<ChainInsert> inserts_;
  std::vector<TokenId> tokens_;
  std::vector<PrefixHash> links_;  // after 0, kLinkTokens, ... tokens
};

}  // namespace estafet
