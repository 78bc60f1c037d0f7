#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kSmolLm3Defaults = R"({
  "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "sliding_window": null,
  "tie_word_embeddings": true})";

// Some layers have no rope, and any window is usually theirs.
Plan<Mixer> read_smollm3_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  const AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true});
  const LayerSet rotary = read_rotary_layers(settings, spec.layers);
  const int window = read_optional_window(settings);
  const LayerSet slides = read_sliding_layers(settings, spec.layers, window, [&](int layer) { return !rotary[layer]; });
  return [=](const Loader& loader, int layer) {
    AttentionSpec own = attention;
    if (!rotary[layer]) own.rope.reset();
    if (slides[layer]) own.window = window;
    return load_self_attention(loader, own, layer);
  };
}

Blueprint describe_smollm3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kSmolLm3Defaults);
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.bias = settings.flag("mlp_bias").value_or(false);
  return pre_norm_decoder(spec, {read_smollm3_attention(config, spec), plan_mlp(mlp)});
}

}  // namespace

std::vector<Family> smollm3_families() { return {{"SmolLM3ForCausalLM", "smollm3", describe_smollm3}}; }

}  // namespace estafet
