#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/latent.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGlm4Defaults = R"({
  "num_key_value_heads": 2, "head_dim": 128, "attention_bias": true, "rms_norm_eps": 1.5625e-7,
  "max_position_embeddings": 131072})";
constexpr std::string_view kGlm4MoeDefaults = R"({
  "num_key_value_heads": 8, "first_k_dense_replace": 1, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072})";
constexpr FeedForwardKind kGlm4Experts{.routing = {.chosen = 8, .scoring = Scoring::kSigmoid, .normalize = true},
                                       .experts = 128};

AttentionSpec read_glm4_attention(const ModelConfig& config, const DecoderSpec& spec, bool head_norms) {
  AttentionSpec attention = read_attention(config.settings, spec, {.reads_bias = true, .head_norms = head_norms});
  attention.output_bias = false;
  attention.rope = read_partial_rope(config, attention.head_size, /*default_share=*/0.5);
  return attention;
}

BlockPlans read_dense_glm_blocks(const ModelConfig& config, const DecoderSpec& spec) {
  require_silu(config.settings);
  AttentionSpec attention = read_glm4_attention(config, spec, /*head_norms=*/false);
  attention.interleaved_rope = true;
  return {plan_self_attention(attention), plan_mlp(read_mlp(config.settings, spec))};
}

Blueprint describe_glm(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGlm4Defaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  return pre_norm_decoder(spec, read_dense_glm_blocks(config, spec));
}

// The same, with a norm after each block too.
Blueprint describe_glm4(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGlm4Defaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  return decoder_with_norms(
      spec, read_dense_glm_blocks(config, spec),
      {"input_layernorm", "post_self_attn_layernorm", "post_attention_layernorm", "post_mlp_layernorm"});
}

Blueprint describe_glm4_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGlm4MoeDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_glm4_attention(config, spec, settings.flag("use_qk_norm").value_or(false));
  return pre_norm_decoder(spec,
                          {plan_self_attention(attention), read_deepseek_feed_forward(settings, spec, kGlm4Experts)});
}

}  // namespace

std::vector<Family> glm4_families() {
  return {{"GlmForCausalLM", "glm", describe_glm},
          {"Glm4ForCausalLM", "glm4", describe_glm4},
          {"Glm4MoeForCausalLM", "glm4_moe", describe_glm4_moe}};
}

}  // namespace estafet
