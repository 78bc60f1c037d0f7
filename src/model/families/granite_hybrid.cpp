#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/recurrent.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGraniteDefaults = R"({"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256,
    "mamba_d_head": "auto", "mamba_expand": 2, "shared_intermediate_size": 1024})";

Plan<Mixer> read_granite_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec attention = read_attention(settings, spec, {.reads_bias = true});
  attention.scale = settings.positive_float("attention_multiplier", 1);
  settings.require_text("position_embedding_type", {"nope", "rope"});
  if (settings.text("position_embedding_type") == "rope") attention.rope = read_whole_rope(config, attention.head_size);

  if (!settings.has("layer_types") && settings.has("layers_block_type")) {
    settings.reject("layers_block_type", "only its other name, layer_types, is supported", ErrorKind::kUnsupported);
  }
  const LayerNames names{.chosen = {"attention", "full_attention"}, .others = {"mamba", "linear_attention"}};
  const LayerSet attends = choose_layers(settings, spec.layers, names, [](int /*layer*/) { return false; });
  return by_layer(attends, plan_self_attention(attention), plan_mamba2(read_mamba2(settings, spec)));
}

Plan<FeedForward> read_granite_feed_forward(const Settings& settings, const DecoderSpec& spec) {
  constexpr std::string_view kSharedKey = "shared_intermediate_size";
  require_silu(settings);
  if (!has_experts(settings)) return plan_mlp(read_mlp(settings, spec, kSharedKey), "shared_mlp");
  MixtureSpec defaults{.experts = 8, .routing = {.chosen = 2, .normalize = true}};
  if (settings.integer(kSharedKey) != 0) defaults.shared_size = settings.required_count(kSharedKey, kMaxMlpSize);
  return plan_mixture(read_mixture(settings, spec, defaults, "intermediate_size"));
}

Blueprint describe_granite_hybrid(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGraniteDefaults);
  const Settings& settings = config.settings;
  settings.require_text("normalization_function", {"rmsnorm"});
  DecoderSpec spec = read_decoder_spec(settings);
  spec.embedding_scale = settings.positive_float("embedding_multiplier", 1);
  spec.logit_scale = 1 / settings.positive_float("logits_scaling", 1);
  return pre_norm_decoder(spec, {read_granite_mixers(config, spec), read_granite_feed_forward(settings, spec)},
                          settings.positive_float("residual_multiplier", 1));
}

}  // namespace

std::vector<Family> granite_hybrid_families() {
  return {{"GraniteMoeHybridForCausalLM", "granitemoehybrid", describe_granite_hybrid}};
}

}  // namespace estafet
