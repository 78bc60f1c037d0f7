#include <utility>

#include "model/family_settings.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"
#include "model/qwen_hybrid.h"

namespace estafet {
namespace {

using LoadFeedForward = std::function<std::unique_ptr<FeedForward>(const Loader& layer)>;

Blueprint describe_qwen3_5_layers(const ModelConfig& config, const DecoderSpec& spec,
                                  const LoadFeedForward& load_feed_forward) {
  require_text(config.settings, "output_gate_type", {"silu", "swish"});
  const QwenMixers mixers = read_qwen_mixers(config, spec, 0.25, {"full_attention", "linear_attention"});
  return {spec, [=](const Loader& loader, int layer) {
            auto mixer = mixers.load(loader, layer);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer),
                                       load_feed_forward(loader));
          }};
}

Blueprint describe_qwen3_5(const ModelConfig& config) {
  const DecoderSpec spec = read_qwen_decoder(config.settings);
  const MlpSpec mlp{spec.hidden_size, config.settings.required_count("intermediate_size", kMaxMlpSize)};
  return describe_qwen3_5_layers(config, spec,
                                 [mlp](const Loader& layer) { return load_gated_mlp(layer.under("mlp"), mlp); });
}

Blueprint describe_qwen3_5_moe(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_qwen_decoder(settings);
  require_flag(settings, "norm_topk_prob", true);
  const MixtureSpec mixture = read_qwen_mixture(settings, spec);
  return describe_qwen3_5_layers(config, spec, [mixture](const Loader& layer) { return load_mixture(layer, mixture); });
}

}  // namespace

std::vector<Family> qwen3_5_families() {
  return {{"Qwen3_5ForCausalLM", "qwen3_5_text", describe_qwen3_5},
          {"Qwen3_5ForConditionalGeneration", "qwen3_5", describe_qwen3_5},
          {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", describe_qwen3_5_moe},
          {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", describe_qwen3_5_moe}};
}

}  // namespace estafet
