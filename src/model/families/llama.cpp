#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

Blueprint describe_llama(const ModelConfig& config) {
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true});
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.bias = settings.flag("mlp_bias").value_or(false);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, /*window=*/0), plan_mlp(mlp)});
}

// Its text model is a Llama.
Blueprint describe_smolvlm(const ModelConfig& config) {
  config.settings.require_text(kTextModelTypeKey, {"llama"});
  Blueprint blueprint = describe_llama(config);
  blueprint.spec.names.body = "model.text_model";
  return blueprint;
}

}  // namespace

std::vector<Family> llama_families() {
  return {{"LlamaForCausalLM", "llama", describe_llama},
          {"Idefics3ForConditionalGeneration", "idefics3", describe_smolvlm},
          {"SmolVLMForConditionalGeneration", "smolvlm", describe_smolvlm}};
}

}  // namespace estafet
