#include "model/settings/qwen.h"

#include <algorithm>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/recurrent.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// The first max_window_layers layers are the ones without a window.
Blueprint dense_qwen(const Settings& settings, const DecoderSpec& spec, const AttentionSpec& attention) {
  require_silu(settings);
  const int first = settings.integer("max_window_layers").value_or(28);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, read_optional_window(settings), first),
                                 plan_mlp(read_mlp(settings, spec))});
}

}  // namespace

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

DecoderSpec read_qwen_hybrid_spec(const Settings& settings) {
  require_silu(settings);
  settings.require_flag("attn_output_gate", true);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  return spec;
}

QwenMixers read_qwen_mixers(const ModelConfig& config, const DecoderSpec& spec, double default_turned_share,
                            const std::vector<std::string_view>& attention_names) {
  const Settings& settings = config.settings;
  AttentionSpec attention =
      read_attention(settings, spec, {.usual_head_size = 256, .reads_bias = true, .head_norms = true});
  attention.output_gate = true;
  attention.rope = read_partial_rope(config, attention.head_size, default_turned_share);
  const int interval = settings.count("full_attention_interval").value_or(4);
  const LayerSet attends =
      choose_layers(settings, spec.layers, {.chosen = attention_names, .others = {"linear_attention"}},
                    [&](int layer) { return (layer + 1) % interval == 0; });
  return {attends, attention, read_delta_net(settings, spec)};
}

MixtureSpec read_qwen_mixture(const Settings& settings, const DecoderSpec& spec) {
  settings.require_number("decoder_sparse_step", 1);
  if (!settings.integers("mlp_only_layers").empty()) {
    settings.reject("mlp_only_layers", "layers without experts are not supported", ErrorKind::kUnsupported);
  }
  return read_mixture(settings, spec,
                      {.routing = {.normalize = true},
                       .shared_size = settings.required_count("shared_expert_intermediate_size", kMaxMlpSize),
                       .shared_gate = true});
}

}  // namespace estafet
