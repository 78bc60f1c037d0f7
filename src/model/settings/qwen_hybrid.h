#pragma once

#include <string_view>
#include <vector>

#include "model/family.h"
#include "model/layers/attention/self_attention.h"
#include "model/layers/feed_forward/mixture.h"
#include "model/layers/recurrent/delta_net.h"

// What Qwen3.5 and Qwen4 have in common.

namespace estafet {

// Their norms' gains are 1 + weight.
DecoderSpec read_qwen_decoder(const Settings& settings);

// Gated attention in some layers, and a delta net in the others.
struct QwenMixers {
  Plan<Mixer> plan() const { return by_layer(attends, plan_self_attention(attention), plan_delta_net(delta_net)); }

  LayerSet attends;
  AttentionSpec attention;
  DeltaNetSpec delta_net;
};

QwenMixers read_qwen_mixers(const ModelConfig& config, const DecoderSpec& spec, double default_turned_share,
                            const std::vector<std::string_view>& attention_names);
// In every layer, with a gated shared expert.
MixtureSpec read_qwen_mixture(const Settings& settings, const DecoderSpec& spec);

}  // namespace estafet
