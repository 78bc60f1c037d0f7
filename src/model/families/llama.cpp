#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kMistralDefaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072})";

Blueprint describe_llama(const ModelConfig& config) {
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true});
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.bias = settings.flag("mlp_bias").value_or(false);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, /*window=*/0), plan_gated_mlp(mlp)});
}

Blueprint describe_mistral(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMistralDefaults);
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_rotary_attention(config, spec);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, read_sliding_window(settings)),
                                 plan_gated_mlp(read_mlp(settings, spec))});
}

}  // namespace

std::vector<Family> llama_families() {
  return {{"LlamaForCausalLM", "llama", describe_llama}, {"MistralForCausalLM", "mistral", describe_mistral}};
}

}  // namespace estafet
