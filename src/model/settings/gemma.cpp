#include "model/settings/gemma.h"

#include <cmath>
#include <utility>

#include "model/layers/residual/residual_layer.h"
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
  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
    ResidualBranch first{norm("input_layernorm"), norm("post_attention_layernorm")};
    ResidualBranch second{norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")};
    return make_residual_layer(std::move(first), std::move(second), plans.load(loader, layer));
  };
  return {spec, load_layer};
}

}  // namespace estafet
