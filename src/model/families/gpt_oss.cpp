#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGptOssDefaults = R"({
  "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "attention_bias": true, "rms_norm_eps": 1e-5,
  "max_position_embeddings": 131072, "rope_theta": 150000,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})";

Plan<FeedForward> read_gpt_oss_experts(const Settings& settings, const DecoderSpec& spec) {
  require_silu(settings);
  MixtureSpec mixture =
      read_mixture(settings, spec, {.experts = 128, .routing = {.chosen = 4, .normalize = true}}, "intermediate_size");
  mixture.gating = {.slope = settings.positive_float("swiglu_alpha", 1.702),
                    .limit = settings.positive_float("swiglu_limit", 7),
                    .up_offset = 1};
  mixture.router_bias = true;
  mixture.expert_bias = true;
  mixture.stacking = {.transposed = true, .interleaved = true};
  return plan_mixture(mixture);
}

Blueprint describe_gpt_oss(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGptOssDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec full = read_rotary_attention(config, spec, {.reads_bias = true});
  full.sinks = true;
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  return pre_norm_decoder(spec, {plan_periodic_windows(settings, spec.layers, sliding, full, /*period=*/2),
                                 read_gpt_oss_experts(settings, spec)});
}

}  // namespace

std::vector<Family> gpt_oss_families() { return {{"GptOssForCausalLM", "gpt_oss", describe_gpt_oss}}; }

}  // namespace estafet
