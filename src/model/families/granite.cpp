#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

Blueprint describe_dense_granite(const ModelConfig& config) {
  const Settings& settings = config.settings;
  require_silu(settings);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.embedding_scale = settings.positive_float("embedding_multiplier", 1);
  spec.logit_scale = 1 / settings.positive_float("logits_scaling", 1);
  AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true});
  attention.scale = settings.positive_float("attention_multiplier", 1);
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.bias = settings.flag("mlp_bias").value_or(false);
  return pre_norm_decoder(spec, {plan_self_attention(attention), plan_mlp(mlp)},
                          settings.positive_float("residual_multiplier", 1));
}

}  // namespace

std::vector<Family> granite_families() { return {{"GraniteForCausalLM", "granite", describe_dense_granite}}; }

}  // namespace estafet
