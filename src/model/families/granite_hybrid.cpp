#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/json.h"
#include "model/family_settings.h"
#include "model/layers/convolution.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/mamba2.h"
#include "model/layers/residual_layer.h"
#include "model/mixture_settings.h"

namespace estafet {
namespace {

constexpr std::string_view kGraniteDefaults = R"({"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256,
    "mamba_d_head": "auto", "mamba_expand": 2, "shared_intermediate_size": 1024})";

float read_granite_multiplier(const Settings& settings, std::string_view key) {
  const auto multiplier = static_cast<float>(settings.positive(key).value_or(1));
  if (!std::isnormal(multiplier)) settings.reject(key, "it must be within the range of float32");
  return multiplier;
}

DecayForm read_time_step_limit(const Settings& settings) {
  if (!settings.has("time_step_limit")) return {};
  const std::vector<double> limits = settings.numbers("time_step_limit");
  if (limits.size() != 2 || limits[1] < std::max(limits[0], 0.0) || limits[0] > std::numeric_limits<float>::max()) {
    settings.reject("time_step_limit", "it must be a finite least step, and a greatest that is not below it or zero");
  }
  return {static_cast<float>(limits[0]), static_cast<float>(limits[1])};
}

Mamba2Spec read_granite_mamba(const Settings& settings, const DecoderSpec& spec) {
  const int heads = settings.required_count("mamba_n_heads", kMaxHeads);
  const int groups = settings.required_count("mamba_n_groups");
  const int channels = settings.required_count("mamba_expand", kMaxHeads) * spec.hidden_size;
  if (channels % heads != 0 || channels / heads > kMaxHeadSize) {
    settings.reject(
        "mamba_n_heads",
        fmt::format("it must divide mamba_expand * hidden_size ({}) into heads of at most {}", channels, kMaxHeadSize));
  }
  if (heads % groups != 0) settings.reject("mamba_n_groups", fmt::format("it must divide mamba_n_heads ({})", heads));
  const Json* head_size = settings.find("mamba_d_head");
  if (head_size != nullptr && *head_size != "auto" && *head_size != channels / heads) {
    settings.reject("mamba_d_head", fmt::format("mamba_expand * hidden_size / mamba_n_heads is {}", channels / heads));
  }
  return {.hidden_size = spec.hidden_size,
          .heads = heads,
          .groups = groups,
          .head_size = channels / heads,
          .state_size = settings.required_count("mamba_d_state", kMaxHeadSize),
          .taps = read_taps(settings, "mamba_d_conv", 4),
          .epsilon = spec.norm.epsilon,
          .convolution_bias = settings.flag("mamba_conv_bias").value_or(true),
          .projection_bias = settings.flag("mamba_proj_bias").value_or(false),
          .decay = read_time_step_limit(settings)};
}

Blueprint describe_granite_hybrid(const ModelConfig& config) {
  const Settings settings = config.settings.with_defaults(kGraniteDefaults);
  require_silu(settings);
  require_text(settings, "normalization_function", {"rmsnorm"});
  require_text(settings, "position_embedding_type", {"nope", "rope"});
  DecoderSpec spec = read_decoder_spec(settings);
  spec.embedding_scale = read_granite_multiplier(settings, "embedding_multiplier");
  spec.logit_scale = 1 / read_granite_multiplier(settings, "logits_scaling");
  const float branch_scale = read_granite_multiplier(settings, "residual_multiplier");

  AttentionSpec attention = read_attention_heads(settings, spec);
  attention.scale = read_granite_multiplier(settings, "attention_multiplier");
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  if (settings.text("position_embedding_type") == "rope") attention.rope = read_whole_rope(config, attention.head_size);
  const Mamba2Spec mamba = read_granite_mamba(settings, spec);

  constexpr std::string_view kSharedKey = "shared_intermediate_size";
  const bool only_experts = has_experts(settings) && settings.integer(kSharedKey) == 0;
  const MlpSpec shared{spec.hidden_size, only_experts ? 0 : settings.required_count(kSharedKey, kMaxMlpSize)};
  std::optional<MixtureSpec> mixture;
  if (has_experts(settings)) {
    const MixtureSpec defaults{.experts = 8, .routing = {.chosen = 2, .normalize = true}, .shared_size = shared.size};
    mixture = read_mixture(settings, spec, defaults, "intermediate_size");
  }
  const auto types =
      read_layer_types(settings, spec.layers, {"attention", "full_attention", "mamba", "linear_attention"});
  if (types.empty() && settings.has("layers_block_type")) {
    settings.reject("layers_block_type", "only its other name, layer_types, is supported", ErrorKind::kUnsupported);
  }
  return {spec, [=](const Loader& loader, int layer) {
            const bool attends = !types.empty() && (types[layer] == "attention" || types[layer] == "full_attention");
            auto mixer = attends ? load_self_attention(loader.under("self_attn"), attention, layer)
                                 : load_mamba2(loader.under("mamba"), mamba, layer);
            auto feed_forward =
                mixture ? load_mixture(loader, *mixture) : load_gated_mlp(loader.under("shared_mlp"), shared);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer), std::move(feed_forward),
                                       branch_scale);
          }};
}

}  // namespace

std::vector<Family> granite_hybrid_families() {
  return {{"GraniteMoeHybridForCausalLM", "granitemoehybrid", describe_granite_hybrid}};
}

}  // namespace estafet
