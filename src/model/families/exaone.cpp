#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kExaoneDefaults =
    R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "max_position_embeddings": 4096})";

// Llama, under other names.
Blueprint describe_exaone(const ModelConfig& given) {
  ModelConfig config = with_defaults(given, kExaoneDefaults);
  config.settings = config.settings.with_aliases({{"num_hidden_layers", "num_layers"},
                                                  {"rms_norm_eps", "layer_norm_epsilon"},
                                                  {"hidden_act", "activation_function"}});
  const Settings& settings = config.settings;
  require_silu(settings);
  for (const char* key : {"attention_bias", "mlp_bias"}) settings.require_flag(key, false);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.names = {.body = "transformer", .embedding = "wte", .layers = "h"};
  spec.final_norm = "ln_f";
  AttentionSpec attention = read_rotary_attention(config, spec);
  attention.module = "attn.attention";
  attention.output = "out_proj";
  const BlockPlans plans{plan_self_attention(attention), plan_mlp(read_mlp(settings, spec))};
  return decoder_with_norms(spec, plans, {.before_mixer = "ln_1", .before_feed_forward = "ln_2"});
}

}  // namespace

std::vector<Family> exaone_families() { return {{"ExaoneForCausalLM", "exaone", describe_exaone, "LlamaForCausalLM"}}; }

}  // namespace estafet
