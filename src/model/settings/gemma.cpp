#include "model/settings/gemma.h"

#include <cmath>

#include "model/settings/common.h"

namespace estafet {

DecoderSpec read_gemma_spec(const Settings& settings, std::initializer_list<std::string_view> implemented) {
  DecoderSpec spec = read_decoder_spec(settings, "rms_norm_eps", implemented);
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden_size));
  spec.logit_softcap = read_softcap(settings, "final_logit_softcapping");
  return spec;
}

MlpSpec read_gemma_mlp(const Settings& settings, const DecoderSpec& spec) {
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.gating = read_gelu_or_silu(settings, "hidden_activation");
  return mlp;
}

float read_gemma_scale(const Settings& settings) {
  return static_cast<float>(1 / std::sqrt(double{settings.positive_float("query_pre_attn_scalar")}));
}

Blueprint gemma_decoder(const DecoderSpec& spec, const BlockPlans& plans) {
  return decoder_with_norms(
      spec, plans,
      {"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"});
}

}  // namespace estafet
