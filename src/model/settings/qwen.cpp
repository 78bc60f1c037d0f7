#include "model/settings/qwen.h"

#include <algorithm>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// The first max_window_layers layers are the ones without a window.
Blueprint dense_qwen(const Settings& settings, const DecoderSpec& spec, const AttentionSpec& attention) {
  require_silu(settings);
  const int first = settings.integer("max_window_layers").value_or(28);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, read_qwen_window(settings), first),
                                 plan_mlp(read_mlp(settings, spec))});
}

}  // namespace

int read_qwen_window(const Settings& settings) {
  return settings.flag("use_sliding_window").value_or(false) ? read_sliding_window(settings) : 0;
}

Blueprint describe_dense_qwen2(const ModelConfig& config) {
  const DecoderSpec spec = read_decoder_spec(config.settings);
  AttentionSpec attention = read_rotary_attention(config, spec);
  attention.qkv_bias = true;
  return dense_qwen(config.settings, spec, attention);
}

Blueprint describe_dense_qwen3(const ModelConfig& config) {
  const DecoderSpec spec = read_decoder_spec(config.settings);
  const AttentionKind kind{.usual_head_size = 128, .reads_bias = true, .head_norms = true};
  return dense_qwen(config.settings, spec, read_rotary_attention(config, spec, kind));
}

Plan<FeedForward> read_qwen_feed_forward(const Settings& settings, const DecoderSpec& spec, MixtureSpec defaults) {
  constexpr std::string_view kSharedKey = "shared_expert_intermediate_size";
  require_silu(settings);
  if (!defaults.shared_gate) settings.require_number(kSharedKey, 0);
  const MlpSpec mlp = read_mlp(settings, spec);
  if (!has_experts(settings)) return plan_mlp(mlp);

  if (defaults.shared_gate) defaults.shared_size = settings.required_count(kSharedKey, kMaxMlpSize);
  const MixtureSpec mixture = read_mixture(settings, spec, defaults);
  const int step = settings.count("decoder_sparse_step").value_or(1);
  const std::vector<int> dense_layers = settings.integers("mlp_only_layers");
  LayerSet sparse(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    sparse[layer] = (layer + 1) % step == 0 && std::ranges::count(dense_layers, layer) == 0;
  }
  return by_layer(sparse, plan_mixture(mixture), plan_mlp(mlp));
}

}  // namespace estafet
