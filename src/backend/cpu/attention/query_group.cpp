#include "backend/cpu/attention/query_group.h"

#include <algorithm>

#include "base/types.h"

namespace estafet::cpu {

int Span::tokens_before(int position) const {
  int before = 0;
  for (int i = 0; i < count; ++i) before += std::clamp(position - tiles[i] * kTileTokens, 0, kTileTokens);
  return before;
}

Range QueryGroup::reach_of(int query) const {
  const int position = run->position + query / heads;
  const Range seen = run->entry->seen_from(position);
  if (window == 0) return seen;
  return {std::max(seen.begin, chunked ? position / window * window : position + 1 - window), seen.end};
}

int QueryGroup::next_seen(int position) const {
  const Range reached = reach();
  position = std::max(position, reached.begin);
  if (block_tokens > 0) {
    const auto block = std::ranges::lower_bound(blocks, position / block_tokens);
    if (block == blocks.end()) return kNoToken;
    position = std::max(position, *block * block_tokens);
  }
  return position < reached.end ? position : kNoToken;
}

Span QueryGroup::next_span(int position) const {
  Span span;
  const int first = next_seen(position);
  if (first == kNoToken) return span;
  const int end = std::min(reach().end, round_up(first + 1, kSpanTokens));
  for (int tile = first / kTileTokens; tile * kTileTokens < end; ++tile) {
    if (block_tokens == 0 || next_seen(tile * kTileTokens) / kTileTokens == tile) span.tiles[span.count++] = tile;
  }
  return span;
}

float* QueryGroup::head_in(Tensor tensor, int query, int head_size) const {
  return tensor.row(run->row + query / heads) + (kv_head * heads + query % heads) * head_size;
}

}  // namespace estafet::cpu
