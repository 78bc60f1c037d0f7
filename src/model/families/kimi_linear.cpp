#include <algorithm>
#include <utility>

#include "model/family_settings.h"
#include "model/latent_settings.h"
#include "model/layers/kda.h"
#include "model/layers/residual_layer.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kKimiDefaults = R"({
  "rms_norm_eps": 1e-5, "first_k_dense_replace": 1,
  "linear_head_dim": 128, "linear_num_heads": 32})";
constexpr Routing kKimiRouting{.scoring = Scoring::kSigmoid, .normalize = true, .scale = 2.446F};

// Whether each layer has KDA. The nested lists count layers from 1.
std::vector<bool> read_kda_layers(const Settings& settings, int layers) {
  const Settings nested = nested_kda_settings(settings);
  const std::vector<std::string> types = read_layer_types(settings, layers, {"full_attention", "linear_attention"});
  const std::vector<int> linear = nested.integers("kda_layers");
  const std::vector<int> full = nested.integers("full_attn_layers");
  std::vector<bool> kda(layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (!types.empty()) {
      kda[layer] = types[layer] == "linear_attention";
    } else if (nested.has("kda_layers") || nested.has("full_attn_layers")) {
      kda[layer] = std::ranges::count(linear, layer + 1) > 0;
      if (kda[layer] != (std::ranges::count(full, layer + 1) > 0)) continue;
      nested.reject("kda_layers", fmt::format("layer {} must be in either it or full_attn_layers", layer + 1));
    } else {
      kda[layer] = layer == 0 || layer % 4 != 0;
    }
  }
  return kda;
}

Blueprint describe_kimi_linear(const ModelConfig& config) {
  const Settings settings = config.settings.with_defaults(kKimiDefaults);
  require_flag(settings, "mla_use_nope", true);
  const DecoderSpec spec = read_decoder_spec(settings);
  return {spec, [spec, mla = read_mla(settings, spec), kda = read_kda(settings, spec.hidden_size, spec.norm.epsilon),
                 has_kda = read_kda_layers(settings, spec.layers),
                 plan = read_feed_forward_plan(settings, spec, kKimiRouting, 1)](const Loader& loader, int layer) {
            const Loader block = loader.under("self_attn");
            auto mixer = has_kda[layer] ? load_kda(block, kda, layer) : load_mla(block, mla, layer);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer), plan.load(loader, layer));
          }};
}

}  // namespace

std::vector<Family> kimi_linear_families() { return {{"KimiLinearForCausalLM", "kimi_linear", describe_kimi_linear}}; }

}  // namespace estafet
