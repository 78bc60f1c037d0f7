#pragma once

#include <span>
#include <vector>

#include "base/types.h"
#include "cache/layout.h"

namespace estafet {

// Consecutive tokens of one sequence. Its earlier tokens are in the cache.
struct BatchEntry {
  int position = 0;  // of the first token
  int count = 0;
  // By pool; the state pool's is not used. Each covers position + count tokens, but may have kNoPage where a window
  // has moved on.
  std::span<const PageTable> tables;

  // For a model with state parts: the page with the state after `position` tokens, or kNoPage at position 0.
  PageId state = kNoPage;
  // In ascending order, past `position`. The last is at position + count, and it alone may name the page `state`.
  std::span<const StateSave> saves;
};

// One step's input. Rows are the entries' tokens, entry after entry.
struct Batch {
  std::vector<TokenId> tokens;
  std::vector<BatchEntry> entries;
  std::vector<int> output_rows;  // ascending: the rows whose logits are wanted
};

}  // namespace estafet
