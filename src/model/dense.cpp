#include "model/dense.h"

#include <utility>

#include "model/family_settings.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"

namespace estafet {

Blueprint describe_dense(const ModelConfig& config, const DecoderSpec& spec, AttentionSpec attention,
                         std::vector<int> windows, bool mlp_bias) {
  require_silu(config.settings);
  attention.rope = read_whole_rope(config, attention.head_size);
  const MlpSpec mlp{spec.hidden_size, config.settings.required_count("intermediate_size", kMaxMlpSize), mlp_bias};
  return {spec, [=, windows = std::move(windows)](const Loader& loader, int layer) mutable {
            attention.window = windows[layer];
            auto mixer = load_self_attention(loader.under("self_attn"), attention, layer);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer),
                                       load_gated_mlp(loader.under("mlp"), mlp));
          }};
}

}  // namespace estafet
