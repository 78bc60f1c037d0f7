#pragma once

#include <array>
#include <limits>
#include <span>

#include "backend/cpu/step.h"
#include "cache/part.h"

// Which tokens attention's queries see.

namespace estafet::cpu {

// The softmax takes the context in spans that are aligned to absolute position. Their size is part of the arithmetic.
inline constexpr int kSpanTiles = 8;
inline constexpr int kSpanTokens = kSpanTiles * kTileTokens;

// The tiles of one span that hold a token that some query sees, in order. No other tile's page need exist.
struct Span {
  std::array<int, kSpanTiles> tiles{};
  int count = 0;

  // Valid unless the span is empty.
  Range tokens() const { return {tiles[0] * kTileTokens, (tiles[count - 1] + 1) * kTileTokens}; }
  // How many of the tiles' tokens come before this position.
  int tokens_before(int position) const;
};

// Queries that share one pass over one KV head. A run's queries are numbered by token, then by head.
struct QueryGroup {
  static constexpr int kNoToken = std::numeric_limits<int>::max();

  const TokenRun* run = nullptr;
  int kv_head = 0;
  int heads = 0;  // for each KV head
  Range queries;
  int window = 0;
  bool chunked = false;  // as in Attention
  // Unless the size is 0, the queries see only these blocks of tokens, which are in order.
  int block_tokens = 0;
  std::span<const int> blocks;

  // These two leave the blocks aside.
  Range reach_of(int query) const;
  Range reach() const { return {reach_of(queries.begin).begin, reach_of(queries.end - 1).end}; }

  // The first token from `position` on that some query sees, or kNoToken.
  int next_seen(int position) const;
  // The first span with such a token. It is empty if there is none.
  Span next_span(int position) const;
  // Where the query's head is, in a tensor of heads of this size.
  float* head_in(Tensor tensor, int query, int head_size) const;
};

}  // namespace estafet::cpu
