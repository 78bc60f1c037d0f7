#pragma once

#include <string_view>
#include <vector>

#include "model/drafters/head_network.h"
#include "model/layers/attention/self_attention.h"
#include "model/layers/feed_forward/mlp.h"

namespace estafet {

// What the config.json of an EAGLE or DFlash head says of its layers, which are Llama's or Qwen3's. In the speculators
// format that is in transformer_layer_config, and the method's own keys are beside it.
struct HeadLayers {
  Settings settings;
  DecoderSpec spec;
  AttentionSpec attention;  // without a window
  MlpSpec mlp;
  std::vector<int> windows;  // by layer; 0 is none
  int guessable_tokens = 0;
};

// Throws unless the head fits the model.
HeadLayers read_head_layers(const ModelConfig& config, const HeadTarget& target);

// The model's layers that `key` lists, plus `offset`, in ascending order. Empty if it is absent.
std::vector<int> read_tapped_layers(const Settings& settings, std::string_view key, const HeadTarget& target,
                                    int offset = 0);

}  // namespace estafet
