#pragma once

#include <cstdint>
#include <vector>

#include "model/layers/residual/strands.h"

namespace estafet {

// Each head hashes the n-gram that ends at a token into rows of its own in one table.
struct NgramSpec {
  int vocabulary_size = 0;
  int longest = 0;  // of the n-grams, from 2 to kMaxTaps; each length has equally many heads
  int head_size = 0;
  TokenId end_token = 0;             // an n-gram has it in place of any token before it, or before the sequence's start
  std::vector<int64_t> multipliers;  // by how far back a token is
  std::vector<int64_t> head_rows;
  int table_rows = 0;  // at least those of all heads
  int shards = 0;      // in which a checkpoint may keep the table

  int size() const { return count_of(head_rows) * head_size; }
};

struct NgramLayerSpec {
  Strands strands;
  NgramSpec ngrams;
  int taps = 0;
  NormForm norm;
};

// Qwen4's per-layer embedding. The token's n-grams give a key and a value. Before `inner` runs, each strand gains the
// value, gated by how well the strand agrees with the key, and also a dilated convolution of that gated value. Every
// rank holds all of the state.
Plan<Layer> plan_ngram_layer(const NgramLayerSpec& spec, const Plan<Layer>& inner);

}  // namespace estafet
