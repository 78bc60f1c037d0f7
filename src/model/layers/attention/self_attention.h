#pragma once

#include <optional>
#include <string>

#include "model/layers/attention/indexer.h"
#include "model/layers/layer.h"

namespace estafet {

struct AttentionSpec {
  int hidden_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float scale = 1;
  int window = 0;  // the tokens that a token sees, itself included; 0 is no limit
  bool qkv_bias = false;
  bool output_bias = false;
  // q_proj has a gate after each head's query, and its sigmoid multiplies the head's result.
  bool output_gate = false;
  std::optional<NormForm> head_norms;
  std::optional<RopeTable> rope;  // it may turn only the start of a head
  std::string query_norm = "q_norm";
  std::string key_norm = "k_norm";
  std::string output = "o_proj";
  // At most one of these. Each needs head norms and a rope, which its own heads take too.
  BlockIndex index;
  std::optional<IndexerSpec> group_index;
};

// Grouped-query attention.
Plan<Mixer> plan_self_attention(const AttentionSpec& spec);

}  // namespace estafet
