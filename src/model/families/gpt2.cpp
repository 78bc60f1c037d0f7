#include <utility>

#include "model/layers/residual/extra_embeddings.h"
#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

constexpr int kMaxLearnedPositions = 1 << 20;

// GPT-2 has keys of its own for the usual settings.
ModelConfig with_usual_gpt2_keys(const ModelConfig& config) {
  const Settings& settings = config.settings;
  return with_defaults(config,
                       fmt::format(R"({{"hidden_size": {}, "num_hidden_layers": {}, "num_attention_heads": {},
      "vocab_size": 50257, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true}})",
                                   settings.count("n_embd").value_or(768), settings.count("n_layer").value_or(12),
                                   settings.count("n_head").value_or(12)));
}

Plan<Mixer> read_gpt2_attention(const Settings& settings, const DecoderSpec& spec) {
  settings.require_flag("add_cross_attention", false);
  AttentionSpec attention = read_attention(settings, spec);
  attention.module = "attn";
  attention.fused = "c_attn";
  attention.output = "c_proj";
  attention.qkv_bias = attention.output_bias = true;
  if (!settings.flag("scale_attn_weights").value_or(true)) attention.scale = 1;
  const bool fading = settings.flag("scale_attn_by_inverse_layer_idx").value_or(false);
  return [=](const Loader& loader, int layer) {
    AttentionSpec own = attention;
    if (fading) own.scale /= static_cast<float>(layer + 1);
    return load_self_attention(loader, own, layer);
  };
}

Blueprint describe_gpt2(const ModelConfig& given) {
  const ModelConfig config = with_usual_gpt2_keys(given);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_decoder_spec(settings, "layer_norm_epsilon");
  spec.norm.kind = NormKind::kBiasedLayer;
  spec.names = {.body = "transformer", .embedding = "wte", .layers = "h"};
  spec.final_norm = "ln_f";
  spec.spare_tensors = {".attn.bias", ".attn.masked_bias"};  // the causal mask
  const int positions = settings.required_count(
      settings.has("max_position_embeddings") ? "max_position_embeddings" : "n_positions", kMaxLearnedPositions);
  const MlpSpec mlp{
      .hidden_size = spec.hidden_size,
      .size = settings.has("n_inner") ? settings.required_count("n_inner", kMaxMlpSize) : 4 * spec.hidden_size,
      .bias = true,
      .gating = read_gelu_or_silu(settings, "activation_function"),
      .activation = Activation::kSmooth};
  const BlockPlans plans{read_gpt2_attention(settings, spec), plan_mlp(mlp)};
  const bool upright = settings.flag("gguf_upright_projections").value_or(false);

  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
    Blocks blocks = plans.load(upright ? loader : loader.transposing(), layer);
    ResidualBranch first{norm("ln_1")};
    return make_residual_layer(std::move(first), {norm("ln_2")}, std::move(blocks));
  };
  const auto load_entry = [=](const Loader& at) {
    return load_learned_positions(at, "wpe", positions, spec.hidden_size);
  };
  return {.spec = spec, .load_layer = load_layer, .load_entry = load_entry};
}

}  // namespace

std::vector<Family> gpt2_families() { return {{"GPT2LMHeadModel", "gpt2", describe_gpt2}}; }

}  // namespace estafet
