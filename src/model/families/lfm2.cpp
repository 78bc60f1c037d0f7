#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "model/layers/recurrent/convolution.h"
#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kLfm2Defaults = R"({
  "norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true, "num_key_value_heads": 8,
  "max_position_embeddings": 128000})";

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

Plan<Mixer> read_lfm2_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec attention = read_rotary_attention(config, spec, {.head_norms = true});
  attention.query_norm = "q_layernorm";
  attention.key_norm = "k_layernorm";
  attention.output = "out_proj";
  const ShortConvolutionSpec convolution{.hidden_size = spec.hidden_size,
                                         .heads = std::gcd(spec.hidden_size, attention.heads),
                                         .taps = read_taps(settings, "conv_L_cache", 3),
                                         .bias = settings.flag("conv_bias").value_or(false)};
  const auto listed = [&](int layer) {
    return !settings.has("full_attn_idxs") || std::ranges::count(settings.integers("full_attn_idxs"), layer) > 0;
  };
  const LayerSet attends =
      choose_layers(settings, spec.layers, {.chosen = {"full_attention"}, .others = {"conv"}}, listed);
  return by_layer(attends, plan_self_attention(attention), plan_short_convolution(convolution));
}

Blueprint describe_lfm2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kLfm2Defaults);
  const Settings& settings = config.settings;
  settings.require_flag("block_use_swiglu", true);
  settings.require_flag("use_pos_enc", true);
  DecoderSpec spec = read_decoder_spec(settings, "norm_eps");
  spec.tied_embeddings = settings.flag("tie_embedding").value_or(spec.tied_embeddings);
  spec.final_norm = "embedding_norm";
  const BlockPlans plans{read_lfm2_mixers(config, spec),
                         plan_mlp({spec.hidden_size, read_lfm2_mlp_size(settings)}, "feed_forward")};

  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
    Blocks blocks = plans.load(loader, layer);
    return make_residual_layer({norm("operator_norm")}, {norm("ffn_norm")}, std::move(blocks));
  };
  return {spec, load_layer};
}

}  // namespace

std::vector<Family> lfm2_families() { return {{"Lfm2ForCausalLM", "lfm2", describe_lfm2}}; }

}  // namespace estafet
