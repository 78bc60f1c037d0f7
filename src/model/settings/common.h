#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "model/family.h"
#include "model/layers/feed_forward/mlp.h"

// This folder has the readers of config.json that families share, so that the layers need know no key. Those in this
// file serve every family.

namespace estafet {

// Far above any real model, and low enough that sizes derived from them fit their types.
inline constexpr int kMaxVocabularySize = 1 << 21;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHiddenSize = 1 << 16;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 512;  // every device attends with heads up to this size
inline constexpr int kMaxMlpSize = 1 << 18;
inline constexpr int kMaxRank = 1 << 14;        // of a low-rank projection
inline constexpr int kMaxKeptTokens = 1 << 15;  // by an indexer
inline constexpr int kMaxGroupSize = 256;       // the tokens of a pooled row

// With the values of `defaults`, a JSON object, for the keys that are absent.
ModelConfig with_defaults(ModelConfig config, std::string_view defaults);

// Refuses the keys of mechanisms that few families have, such as softcapping, but for those that the caller reads.
DecoderSpec read_decoder_spec(const Settings& settings, std::string_view epsilon_key = "rms_norm_eps",
                              std::initializer_list<std::string_view> implemented = {});
// 0 if it is absent.
float read_softcap(const Settings& settings, std::string_view key);

void require_silu(const Settings& settings);
// GELU in its tanh form, which is the default, or SiLU.
Gating read_gelu_or_silu(const Settings& settings, std::string_view key);
// Without biases, and gated by SiLU.
MlpSpec read_mlp(const Settings& settings, const DecoderSpec& spec, std::string_view size_key = "intermediate_size");

// These read a list with an entry for each layer, and give nothing if it is absent. Each text must be one of `known`.
std::vector<int> read_layer_numbers(const Settings& settings, int layers, std::string_view key);
std::vector<std::string> read_layer_types(const Settings& settings, int layers,
                                          const std::vector<std::string_view>& known,
                                          std::string_view key = "layer_types");

// The names that such a list has for layers of two kinds.
struct LayerNames {
  std::string_view key = "layer_types";
  std::vector<std::string_view> chosen;
  std::vector<std::string_view> others;
};

// The layers with one of the chosen names, or without the list those that `usually` picks.
LayerSet choose_layers(const Settings& settings, int layers, const LayerNames& names,
                       const std::function<bool(int layer)>& usually);
bool any_layer(const LayerSet& layers);

}  // namespace estafet
