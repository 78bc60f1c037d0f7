#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "model/rope_table.h"

namespace estafet {

// A dense pre-norm transformer with grouped-query attention and a SiLU-gated MLP: all that config.json decides.
struct DecoderSpec {
  int vocabulary_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  std::vector<int> windows;  // for each layer, the tokens that a token sees, itself included; 0 is no limit
  RopeTable rope;

  int layers() const { return count_of(windows); }
  int query_size() const { return heads * head_size; }
  int kv_size() const { return kv_heads * head_size; }

  int64_t parameters() const;
  // The values that the weights' names and shapes do not already fix, as text.
  std::string fingerprint() const;
};

// The settings that every family spells alike. The default head size is hidden_size / num_attention_heads.
DecoderSpec read_decoder_spec(const ModelConfig& config, std::optional<int> default_head_size = {});

// sliding_window, where null means none. An absent key means 4096, as in transformers.
int read_sliding_window(const Settings& settings);

// Gives `window` to the layers that layer_types marks, or without that setting to those from `first_layer` on.
void assign_windows(const Settings& settings, int window, int first_layer, DecoderSpec& spec);

}  // namespace estafet
