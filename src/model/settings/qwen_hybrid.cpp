#include "model/settings/qwen_hybrid.h"

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/recurrent.h"
#include "model/settings/rope.h"

namespace estafet {

DecoderSpec read_qwen_decoder(const Settings& settings) {
  require_silu(settings);
  settings.require_flag("attn_output_gate", true);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  return spec;
}

QwenMixers read_qwen_mixers(const ModelConfig& config, const DecoderSpec& spec, double default_turned_share,
                            const std::vector<std::string_view>& attention_names) {
  const Settings& settings = config.settings;
  AttentionSpec attention =
      read_attention(settings, spec, {.usual_head_size = 256, .reads_bias = true, .head_norms = true});
  attention.output_gate = true;
  attention.rope = read_partial_rope(config, attention.head_size, default_turned_share);
  const int interval = settings.count("full_attention_interval").value_or(4);
  const LayerSet attends =
      choose_layers(settings, spec.layers, {.chosen = attention_names, .others = {"linear_attention"}},
                    [&](int layer) { return (layer + 1) % interval == 0; });
  return {attends, attention, read_delta_net(settings, spec)};
}

MixtureSpec read_qwen_mixture(const Settings& settings, const DecoderSpec& spec) {
  settings.require_number("decoder_sparse_step", 1);
  if (!settings.integers("mlp_only_layers").empty()) {
    settings.reject("mlp_only_layers", "layers without experts are not supported", ErrorKind::kUnsupported);
  }
  return read_mixture(settings, spec,
                      {.routing = {.normalize = true},
                       .shared_size = settings.required_count("shared_expert_intermediate_size", kMaxMlpSize),
                       .shared_gate = true});
}

}  // namespace estafet
