#pragma once

#include <memory>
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
  std::optional<RopeTable> rope;      // it may turn only the start of a head
  std::string query_norm = "q_norm";  // a norm without a name has no weights
  std::string key_norm = "k_norm";
  std::string output = "o_proj";
  // At most one of these. Each needs head norms and a rope, which its own heads take too.
  BlockIndex index;
  std::optional<IndexerSpec> group_index;

  int input_size = 0;  // of q_proj, k_proj and v_proj, if it is not hidden_size
  std::string module = "self_attn";
  std::string fused;  // unless empty, one projection with the rows of q_proj, k_proj and v_proj. Not with a gate

  // None of these goes with an index.
  bool whole_norms = false;  // the head norms are each one norm of all heads together
  bool value_norm = false;   // each head's value takes the head norms' epsilon, and no weights
  bool interleaved_rope = false;
  Temperature temperature;  // of the queries
  bool chunked = false;     // these three as in Attention
  float softcap = 0;
  bool sinks = false;
  bool keys_as_values = false;  // there is no v_proj, and the value norm reads k_proj's result
  // The layer has only queries, and attends to the cache of this earlier one, which has the same sizes and window.
  std::optional<int> kv_layer;
};

// Grouped-query attention. `loader` is at the layer.
std::unique_ptr<Mixer> load_self_attention(const Loader& loader, const AttentionSpec& spec, int layer);
Plan<Mixer> plan_self_attention(const AttentionSpec& spec);

}  // namespace estafet
