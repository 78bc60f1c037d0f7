#include <utility>

#include "model/family_settings.h"
#include "model/layers/delta_net.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"
#include "model/mixture_settings.h"
#include "model/partial_rope.h"

namespace estafet {
namespace {

using LoadFeedForward = std::function<std::unique_ptr<FeedForward>(const Loader& layer)>;

DecoderSpec read_qwen3_5_decoder(const Settings& settings) {
  require_silu(settings);
  require_text(settings, "output_gate_type", {"silu", "swish"});
  require_flag(settings, "attn_output_gate", true);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  return spec;
}

Blueprint describe_qwen3_5_layers(const ModelConfig& config, const DecoderSpec& spec,
                                  const LoadFeedForward& load_feed_forward) {
  const Settings& settings = config.settings;
  AttentionSpec attention = read_attention_heads(settings, spec, 256);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  attention.output_gate = true;
  attention.head_norms = spec.norm;
  attention.rope = read_partial_rope(config, attention.head_size, 0.25);
  const DeltaNetSpec delta_net = read_delta_net(settings, spec.hidden_size, spec.norm.epsilon);
  const auto types = read_layer_types(settings, spec.layers, {"full_attention", "linear_attention"});
  const int interval = settings.count("full_attention_interval").value_or(4);
  return {spec, [=](const Loader& loader, int layer) {
            const bool attends = types.empty() ? (layer + 1) % interval == 0 : types[layer] == "full_attention";
            auto mixer = attends ? load_self_attention(loader.under("self_attn"), attention, layer)
                                 : load_delta_net(loader.under("linear_attn"), delta_net, layer);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer),
                                       load_feed_forward(loader));
          }};
}

Blueprint describe_qwen3_5(const ModelConfig& config) {
  const DecoderSpec spec = read_qwen3_5_decoder(config.settings);
  const MlpSpec mlp{spec.hidden_size, config.settings.required_count("intermediate_size", kMaxMlpSize)};
  return describe_qwen3_5_layers(config, spec,
                                 [mlp](const Loader& layer) { return load_gated_mlp(layer.under("mlp"), mlp); });
}

Blueprint describe_qwen3_5_moe(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_qwen3_5_decoder(settings);
  require_flag(settings, "norm_topk_prob", true);
  require_number(settings, "decoder_sparse_step", 1);
  if (!settings.integers("mlp_only_layers").empty()) {
    settings.reject("mlp_only_layers", "layers without experts are not supported", ErrorKind::kUnsupported);
  }
  const MixtureSpec mixture =
      read_mixture(settings, spec,
                   {.routing = {.normalize = true},
                    .shared_size = settings.required_count("shared_expert_intermediate_size", kMaxMlpSize),
                    .shared_gate = true});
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
