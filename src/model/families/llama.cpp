#include "model/dense.h"
#include "model/family_settings.h"

namespace estafet {
namespace {

Blueprint describe_llama(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_attention_heads(settings, spec);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  return describe_dense(config, spec, attention, assign_windows(settings, spec.layers, 0, 0),
                        settings.flag("mlp_bias").value_or(false));
}

Blueprint describe_mistral(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  return describe_dense(config, spec, read_attention_heads(settings, spec),
                        assign_windows(settings, spec.layers, read_sliding_window(settings), 0));
}

}  // namespace

std::vector<Family> llama_families() {
  return {{"LlamaForCausalLM", "llama", describe_llama}, {"MistralForCausalLM", "mistral", describe_mistral}};
}

}  // namespace estafet
