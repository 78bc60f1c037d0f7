#include <algorithm>

#include "model/settings/common.h"
#include "model/settings/latent.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kKimiDefaults = R"({
  "rms_norm_eps": 1e-5, "first_k_dense_replace": 1, "qk_rope_head_dim": 64,
  "linear_head_dim": 128, "linear_num_heads": 32})";
constexpr FeedForwardKind kKimiExperts{
    .routing = {.chosen = 8, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 2.446F}, .experts = 256};

// The nested lists count layers from 1.
LayerSet read_kda_layers(const Settings& settings, int layers) {
  const Settings nested = nested_kda_settings(settings);
  const std::vector<int> linear = nested.integers("kda_layers");
  const std::vector<int> full = nested.integers("full_attn_layers");
  const auto usually = [&](int layer) {
    if (!nested.has("kda_layers") && !nested.has("full_attn_layers")) return layer == 0 || layer % 4 != 0;
    const bool listed = std::ranges::count(linear, layer + 1) > 0;
    if (listed != (std::ranges::count(full, layer + 1) > 0)) return listed;
    nested.reject("kda_layers", fmt::format("layer {} must be in either it or full_attn_layers", layer + 1));
  };
  return choose_layers(settings, layers, {.chosen = {"linear_attention"}, .others = {"full_attention"}}, usually);
}

Blueprint describe_kimi_linear(const ModelConfig& config) {
  const Settings settings = config.settings.with_defaults(kKimiDefaults);
  settings.require_flag("mla_use_nope", true);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.tied_embeddings = false;  // transformers saves and uses a head of its own, whatever the setting says
  const KdaSpec kda = read_kda(settings, spec);
  const MlaSpec mla = read_mla(settings, spec);
  return pre_norm_decoder(spec, {by_layer(read_kda_layers(settings, spec.layers), plan_kda(kda), plan_mla(mla)),
                                 read_deepseek_feed_forward(settings, spec, kKimiExperts)});
}

}  // namespace

std::vector<Family> kimi_linear_families() { return {{"KimiLinearForCausalLM", "kimi_linear", describe_kimi_linear}}; }

}  // namespace estafet
