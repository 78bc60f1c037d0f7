#pragma once

#include <string_view>
#include <vector>

#include "model/family.h"
#include "model/layers/attention/self_attention.h"
#include "model/layers/feed_forward/mixture.h"
#include "model/layers/recurrent/delta_rule.h"

// What the generations of Qwen, and the models derived from them, have in common. The defaults are the caller's.

namespace estafet {

// The dense models: Qwen2 has biases on its queries, keys and values, and Qwen3 norms on its heads.
Blueprint describe_dense_qwen2(const ModelConfig& config);
Blueprint describe_dense_qwen3(const ModelConfig& config);

// Experts in every decoder_sparse_step-th layer but the mlp_only_layers, and dense MLPs in the others. `defaults` is as
// for read_mixture(), and says whether there is a gated shared expert.
Plan<FeedForward> read_qwen_feed_forward(const Settings& settings, const DecoderSpec& spec, MixtureSpec defaults);

// The rest is for the hybrids: Qwen3-Next, Qwen3.5 and Qwen4.

// Their norms' gains are 1 + weight.
DecoderSpec read_qwen_hybrid_spec(const Settings& settings);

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
