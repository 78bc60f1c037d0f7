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
  std::span<const PageId> pages;  // covers position + count tokens
};

// One step's input. Rows are the entries' tokens, entry after entry.
struct Batch {
  std::vector<TokenId> tokens;
  std::vector<BatchEntry> entries;
  std::vector<int> output_rows;  // ascending: the rows whose logits are wanted
};

}  // namespace estafet
