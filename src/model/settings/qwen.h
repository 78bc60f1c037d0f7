#pragma once

#include "model/family.h"
#include "model/layers/feed_forward/mixture.h"

// What the generations of Qwen, and the models derived from them, have in common. The defaults are the caller's.

namespace estafet {

// 0 unless use_sliding_window is set.
int read_qwen_window(const Settings& settings);

// The dense models: Qwen2 has biases on its queries, keys and values, and Qwen3 norms on its heads.
Blueprint describe_dense_qwen2(const ModelConfig& config);
Blueprint describe_dense_qwen3(const ModelConfig& config);

// Experts in every decoder_sparse_step-th layer but the mlp_only_layers, and dense MLPs in the others. `defaults` is as
// for read_mixture(), and says whether there is a gated shared expert.
Plan<FeedForward> read_qwen_feed_forward(const Settings& settings, const DecoderSpec& spec, MixtureSpec defaults);

}  // namespace estafet
