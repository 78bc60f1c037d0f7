#include <algorithm>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kDenseQwenDefaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768})";
constexpr std::string_view kQwen3MoeDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768})";

int read_qwen_window(const Settings& settings) {
  return settings.flag("use_sliding_window").value_or(false) ? read_sliding_window(settings) : 0;
}

// The first max_window_layers layers are the ones without a window.
Blueprint dense_qwen(const Settings& settings, const DecoderSpec& spec, const AttentionSpec& attention) {
  require_silu(settings);
  const int first = settings.integer("max_window_layers").value_or(28);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, read_qwen_window(settings), first),
                                 plan_gated_mlp(read_mlp(settings, spec))});
}

Blueprint describe_qwen2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kDenseQwenDefaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  AttentionSpec attention = read_rotary_attention(config, spec);
  attention.qkv_bias = true;
  return dense_qwen(config.settings, spec, attention);
}

Blueprint describe_qwen3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kDenseQwenDefaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  const AttentionKind kind{.usual_head_size = 128, .reads_bias = true, .head_norms = true};
  return dense_qwen(config.settings, spec, read_rotary_attention(config, spec, kind));
}

Plan<FeedForward> read_qwen3_experts(const Settings& settings, const DecoderSpec& spec) {
  require_silu(settings);
  settings.require_number("shared_expert_intermediate_size", 0);
  const MlpSpec mlp = read_mlp(settings, spec);
  if (!has_experts(settings)) return plan_gated_mlp(mlp);

  MixtureSpec mixture = read_mixture(settings, spec, {.experts = 128, .expert_size = 768, .routing = {.chosen = 8}});
  mixture.routing.normalize = settings.flag("norm_topk_prob").value_or(false);
  const int step = settings.count("decoder_sparse_step").value_or(1);
  const std::vector<int> dense_layers = settings.integers("mlp_only_layers");
  LayerSet sparse(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    sparse[layer] = (layer + 1) % step == 0 && std::ranges::count(dense_layers, layer) == 0;
  }
  return by_layer(sparse, plan_mixture(mixture), plan_gated_mlp(mlp));
}

Blueprint describe_qwen3_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen3MoeDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true, .head_norms = true});
  // Unlike in the dense models, a window applies to every layer.
  attention.window = read_qwen_window(settings);
  read_layer_types(settings, spec.layers, {attention.window > 0 ? "sliding_attention" : "full_attention"});
  return pre_norm_decoder(spec, {plan_self_attention(attention), read_qwen3_experts(settings, spec)});
}

}  // namespace

std::vector<Family> qwen_families() {
  return {{"Qwen2ForCausalLM", "qwen2", describe_qwen2},
          {"Qwen3ForCausalLM", "qwen3", describe_qwen3},
          {"Qwen3MoeForCausalLM", "qwen3_moe", describe_qwen3_moe}};
}

}  // namespace estafet
