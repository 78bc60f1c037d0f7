#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/qwen.h"

namespace estafet {
namespace {

// These are the text models. Their rope is a plain one, until a batch with images brings a RopeGrid.

// What transformers assumes for a key that is absent.
constexpr std::string_view kQwen2VlDefaults = R"({
  "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 32768,
  "max_window_layers": 80})";
constexpr std::string_view kQwen3VlDefaults =
    R"({"num_key_value_heads": 32, "rope_theta": 5e5, "max_position_embeddings": 128000})";
constexpr std::string_view kQwen3VlMoeDefaults =
    R"({"intermediate_size": 5632, "num_key_value_heads": 16, "rope_theta": 5e5, "max_position_embeddings": 128000})";

Blueprint describe_qwen2_vl(const ModelConfig& given) {
  Blueprint blueprint = describe_dense_qwen2(with_defaults(given, kQwen2VlDefaults));
  // Some releases of transformers saved this only among the text model's settings.
  if (given.settings.flag(kTextTyingKey).value_or(false)) blueprint.spec.tied_embeddings = true;
  return blueprint;
}

Blueprint describe_qwen3_vl(const ModelConfig& given) {
  given.settings.require_flag("use_sliding_window", false);
  return describe_dense_qwen3(with_defaults(given, kQwen3VlDefaults));
}

Blueprint describe_qwen3_vl_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen3VlMoeDefaults);
  const Settings& settings = config.settings;
  settings.require_flag("use_sliding_window", false);
  settings.require_flag("norm_topk_prob", true);
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true, .head_norms = true});
  const MixtureSpec experts{.experts = 60,
                            .expert_size = 1408,
                            .routing = {.chosen = 4, .normalize = true},
                            .stacking = {.transposed = true}};
  return pre_norm_decoder(spec, {plan_self_attention(attention), read_qwen_feed_forward(settings, spec, experts)});
}

}  // namespace

std::vector<Family> qwen_vl_families() {
  return {{"Qwen2VLForConditionalGeneration", "qwen2_vl", describe_qwen2_vl},
          {"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", describe_qwen2_vl},
          {"Qwen3VLForConditionalGeneration", "qwen3_vl", describe_qwen3_vl},
          {"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", describe_qwen3_vl_moe}};
}

}  // namespace estafet
