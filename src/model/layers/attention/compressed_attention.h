#pragma once

#include <optional>

#include "model/layers/attention/indexer.h"

namespace estafet {

struct CompressedAttentionSpec {
  int hidden_size = 0;
  int heads = 0;
  int head_size = 0;
  int query_rank = 0;
  int window = 0;
  int output_groups = 0;  // of heads' elements, each with a low-rank projection of its own
  int output_rank = 0;
  NormForm norm;
  RopeTable rope;                      // it turns the end of a head
  int tokens_per_row = 0;              // of the compressed rows; 0 if there are none
  std::optional<IndexerSpec> indexer;  // with it, compressed rows overlap
};

// DeepSeek-V4's attention. One cached vector is the key and the value of all heads. A token sees those of a window, and
// the compressed rows of the whole context or the ones that an indexer picks.
Plan<Mixer> plan_compressed_attention(const CompressedAttentionSpec& spec);

}  // namespace estafet
