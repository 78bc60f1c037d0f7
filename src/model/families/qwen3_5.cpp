#include "model/settings/common.h"
#include "model/settings/qwen_hybrid.h"

namespace estafet {
namespace {

Plan<Mixer> read_qwen3_5_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  config.settings.require_text("output_gate_type", {"silu", "swish"});
  return read_qwen_mixers(config, spec, 0.25, {"full_attention"}).plan();
}

Blueprint describe_qwen3_5(const ModelConfig& config) {
  const DecoderSpec spec = read_qwen_decoder(config.settings);
  return pre_norm_decoder(spec, {read_qwen3_5_mixers(config, spec), plan_gated_mlp(read_mlp(config.settings, spec))});
}

Blueprint describe_qwen3_5_moe(const ModelConfig& config) {
  const Settings& settings = config.settings;
  settings.require_flag("norm_topk_prob", true);
  const DecoderSpec spec = read_qwen_decoder(settings);
  return pre_norm_decoder(spec, {read_qwen3_5_mixers(config, spec), plan_mixture(read_qwen_mixture(settings, spec))});
}

}  // namespace

std::vector<Family> qwen3_5_families() {
  return {{"Qwen3_5ForCausalLM", "qwen3_5_text", describe_qwen3_5},
          {"Qwen3_5ForConditionalGeneration", "qwen3_5", describe_qwen3_5},
          {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", describe_qwen3_5_moe},
          {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", describe_qwen3_5_moe}};
}

}  // namespace estafet
