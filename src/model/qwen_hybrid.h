#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "model/family.h"
#include "model/layers/delta_net.h"
#include "model/layers/mixture.h"
#include "model/layers/self_attention.h"

// What Qwen3.5 and Qwen4 have in common.

namespace estafet {

// Their norms' gains are 1 + weight.
DecoderSpec read_qwen_decoder(const Settings& settings);

// Gated attention in some layers, and a delta net in the others.
struct QwenMixers {
  // `loader` is at the layer.
  std::unique_ptr<Mixer> load(const Loader& loader, int layer) const;

  std::vector<bool> attends;  // by layer
  AttentionSpec attention;
  DeltaNetSpec delta_net;
};

QwenMixers read_qwen_mixers(const ModelConfig& config, const DecoderSpec& spec, double default_turned_share,
                            std::initializer_list<std::string_view> layer_types);
// In every layer, with a gated shared expert.
MixtureSpec read_qwen_mixture(const Settings& settings, const DecoderSpec& spec);

}  // namespace estafet
