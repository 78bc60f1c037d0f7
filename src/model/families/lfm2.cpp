#include <cmath>
#include <numeric>
#include <utility>

#include "model/family_settings.h"
#include "model/layers/convolution.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"
#include "model/layers/short_convolution.h"

namespace estafet {
namespace {

int read_lfm2_mlp_size(const Settings& settings) {
  const std::string_view key = settings.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size";
  const int declared = settings.required_count(key, kMaxMlpSize);
  if (!settings.flag("block_auto_adjust_ff_dim").value_or(true)) return declared;
  double size = std::floor(2.0 * declared / 3);
  if (!settings.is_null("block_ffn_dim_multiplier")) {
    const int multiple = settings.count("block_multiple_of").value_or(256);
    size = std::floor(size * settings.positive("block_ffn_dim_multiplier").value_or(1));
    size = std::ceil(size / multiple) * multiple;
  }
  if (size < 1 || size > kMaxMlpSize) {
    settings.reject(key, fmt::format("it is adjusted to {}, which must be from 1 to {}", size, kMaxMlpSize));
  }
  return static_cast<int>(size);
}

std::vector<std::string> read_lfm2_layer_types(const Settings& settings, int layers) {
  if (settings.has("layer_types")) return read_layer_types(settings, layers, {"full_attention", "conv"});
  std::vector<std::string> types(layers, settings.has("full_attn_idxs") ? "conv" : "full_attention");
  for (const int layer : settings.integers("full_attn_idxs")) {
    if (layer >= 0 && layer < layers) types[layer] = "full_attention";
  }
  return types;
}

Blueprint describe_lfm2(const ModelConfig& given) {
  const ModelConfig config =
      with_defaults(given, R"({"norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true})");
  const Settings& settings = config.settings;
  require_flag(settings, "block_use_swiglu", true);
  require_flag(settings, "use_pos_enc", true);
  DecoderSpec spec = read_decoder_spec(settings, "norm_eps");
  spec.tied_embeddings = settings.flag("tie_embedding").value_or(spec.tied_embeddings);
  spec.final_norm = "embedding_norm";

  AttentionSpec attention = read_attention_heads(settings, spec);
  attention.head_norms = spec.norm;
  attention.rope = read_whole_rope(config, attention.head_size);
  attention.query_norm = "q_layernorm";
  attention.key_norm = "k_layernorm";
  attention.output = "out_proj";
  const ShortConvolutionSpec convolution{.hidden_size = spec.hidden_size,
                                         .heads = std::gcd(spec.hidden_size, attention.heads),
                                         .taps = read_taps(settings, "conv_L_cache", 3),
                                         .bias = settings.flag("conv_bias").value_or(false)};
  const MlpSpec mlp{spec.hidden_size, read_lfm2_mlp_size(settings)};
  const std::vector<std::string> types = read_lfm2_layer_types(settings, spec.layers);
  return {spec, [=](const Loader& loader, int layer) {
            auto mixer = types[layer] == "conv" ? load_short_convolution(loader.under("conv"), convolution, layer)
                                                : load_self_attention(loader.under("self_attn"), attention, layer);
            auto feed_forward = load_gated_mlp(loader.under("feed_forward"), mlp);
            return make_residual_layer({loader.norm("operator_norm", spec.hidden_size, spec.norm)}, std::move(mixer),
                                       {loader.norm("ffn_norm", spec.hidden_size, spec.norm)}, std::move(feed_forward));
          }};
}

}  // namespace

std::vector<Family> lfm2_families() { return {{"Lfm2ForCausalLM", "lfm2", describe_lfm2}}; }

}  // namespace estafet
