#include "model/qwen_hybrid.h"

#include "model/family_settings.h"
#include "model/mixture_settings.h"
#include "model/partial_rope.h"

namespace estafet {

DecoderSpec read_qwen_decoder(const Settings& settings) {
  require_silu(settings);
  require_flag(settings, "attn_output_gate", true);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  return spec;
}

std::unique_ptr<Mixer> QwenMixers::load(const Loader& loader, int layer) const {
  return attends[layer] ? load_self_attention(loader.under("self_attn"), attention, layer)
                        : load_delta_net(loader.under("linear_attn"), delta_net, layer);
}

QwenMixers read_qwen_mixers(const ModelConfig& config, const DecoderSpec& spec, double default_turned_share,
                            std::initializer_list<std::string_view> layer_types) {
  const Settings& settings = config.settings;
  QwenMixers mixers{std::vector<bool>(spec.layers), read_attention_heads(settings, spec, 256),
                    read_delta_net(settings, spec.hidden_size, spec.norm.epsilon)};
  AttentionSpec& attention = mixers.attention;
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  attention.output_gate = true;
  attention.head_norms = spec.norm;
  attention.rope = read_partial_rope(config, attention.head_size, default_turned_share);
  const std::vector<std::string> types = read_layer_types(settings, spec.layers, layer_types);
  const int interval = settings.count("full_attention_interval").value_or(4);
  for (int layer = 0; layer < spec.layers; ++layer) {
    mixers.attends[layer] = types.empty() ? (layer + 1) % interval == 0 : types[layer] != "linear_attention";
  }
  return mixers;
}

MixtureSpec read_qwen_mixture(const Settings& settings, const DecoderSpec& spec) {
  require_number(settings, "decoder_sparse_step", 1);
  if (!settings.integers("mlp_only_layers").empty()) {
    settings.reject("mlp_only_layers", "layers without experts are not supported", ErrorKind::kUnsupported);
  }
  return read_mixture(settings, spec,
                      {.routing = {.normalize = true},
                       .shared_size = settings.required_count("shared_expert_intermediate_size", kMaxMlpSize),
                       .shared_gate = true});
}

}  // namespace estafet
