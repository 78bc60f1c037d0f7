#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/types.h"

namespace estafet {

// The latest replies, indexed by each pair of neighbouring tokens. It takes at most 20 bytes for a token of capacity.
class ReplyCorpus {
 public:
  static constexpr int kPairTokens = 2;

  // A reply, cut in two behind a pair of tokens.
  struct Place {
    std::span<const TokenId> before;
    std::span<const TokenId> after;
  };

  ReplyCorpus(int most_tokens, int most_replies);

  // The oldest replies make room. One that is too long by itself keeps its end.
  void add(uint64_t salt, std::span<const TokenId> tokens);
  // The latest places where a reply with this salt has the last pair of `tokens`. They are valid until add().
  std::vector<Place> find(uint64_t salt, std::span<const TokenId> tokens) const;

 private:
  // Places are numbered through all replies that there ever were, from 1.
  struct Reply {
    uint64_t salt = 0;
    int64_t first = 0;
    std::vector<TokenId> tokens;
    std::vector<int64_t> earlier;  // for the place before each token, the last one before it in the same bucket
  };

  size_t bucket_of(uint64_t salt, std::span<const TokenId> before) const;

  int most_tokens_;
  int most_replies_;
  std::deque<Reply> replies_;
  std::vector<int64_t> latest_;  // by bucket
  int64_t next_place_ = 1;
};

}  // namespace estafet
