#include "model/settings/qwen.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kDenseQwenDefaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768})";
constexpr std::string_view kQwen2MoeDefaults = R"({
  "intermediate_size": 5632, "shared_expert_intermediate_size": 5632, "num_key_value_heads": 16,
  "max_position_embeddings": 32768})";
constexpr std::string_view kQwen3MoeDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768})";

Blueprint describe_qwen2(const ModelConfig& given) {
  return describe_dense_qwen2(with_defaults(given, kDenseQwenDefaults));
}

Blueprint describe_qwen3(const ModelConfig& given) {
  return describe_dense_qwen3(with_defaults(given, kDenseQwenDefaults));
}

// Here every other one of the first max_window_layers layers has the window.
Plan<Mixer> read_qwen2_moe_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec full = read_rotary_attention(config, spec);
  full.qkv_bias = settings.flag("qkv_bias").value_or(true);
  AttentionSpec sliding = full;
  sliding.window = read_optional_window(settings);
  const int end = sliding.window > 0 ? settings.integer("max_window_layers").value_or(28) : 0;
  const auto usually = [end](int layer) { return layer % 2 == 0 && layer < end; };
  const LayerSet slides = read_sliding_layers(settings, spec.layers, sliding.window, usually);
  return by_layer(slides, plan_self_attention(sliding), plan_self_attention(full));
}

Blueprint describe_qwen2_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen2MoeDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  const Routing routing{.chosen = 4, .normalize = settings.flag("norm_topk_prob").value_or(false)};
  const MixtureSpec experts{.experts = 60, .expert_size = 1408, .routing = routing, .shared_gate = true};
  return pre_norm_decoder(spec,
                          {read_qwen2_moe_attention(config, spec), read_qwen_feed_forward(settings, spec, experts)});
}

Blueprint describe_qwen3_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen3MoeDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true, .head_norms = true});
  // Unlike in the dense models, a window applies to every layer.
  attention.window = read_optional_window(settings);
  read_layer_types(settings, spec.layers, {attention.window > 0 ? "sliding_attention" : "full_attention"});
  const Routing routing{.chosen = 8, .normalize = settings.flag("norm_topk_prob").value_or(false)};
  const MixtureSpec experts{.experts = 128, .expert_size = 768, .routing = routing};
  return pre_norm_decoder(spec, {plan_self_attention(attention), read_qwen_feed_forward(settings, spec, experts)});
}

}  // namespace

std::vector<Family> qwen_families() {
  return {{"Qwen2ForCausalLM", "qwen2", describe_qwen2},
          {"Qwen2MoeForCausalLM", "qwen2_moe", describe_qwen2_moe},
          {"Qwen3ForCausalLM", "qwen3", describe_qwen3},
          {"Qwen3MoeForCausalLM", "qwen3_moe", describe_qwen3_moe}};
}

}  // namespace estafet
