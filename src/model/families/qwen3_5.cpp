#include "model/settings/common.h"
#include "model/settings/qwen.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kQwen35Defaults = R"({"num_key_value_heads": 4, "max_position_embeddings": 32768})";
constexpr std::string_view kQwen35MoeDefaults =
    R"({"num_key_value_heads": 2, "num_experts_per_tok": 8, "max_position_embeddings": 32768})";

Plan<Mixer> read_qwen3_5_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  config.settings.require_text("output_gate_type", {"silu", "swish"});
  const double turned_share = config.settings.is_null("partial_rotary_factor") ? 1 : 0.25;
  return read_qwen_mixers(config, spec, turned_share, {"full_attention"}).plan();
}

Blueprint describe_qwen3_5(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen35Defaults);
  const DecoderSpec spec = read_qwen_hybrid_spec(config.settings);
  return pre_norm_decoder(spec, {read_qwen3_5_mixers(config, spec), plan_mlp(read_mlp(config.settings, spec))});
}

Blueprint describe_qwen3_5_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen35MoeDefaults);
  const Settings& settings = config.settings;
  settings.require_flag("norm_topk_prob", true);
  const DecoderSpec spec = read_qwen_hybrid_spec(settings);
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
