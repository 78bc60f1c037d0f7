#include <algorithm>
#include <array>
#include <utility>

#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kNemotronDefaults = R"({
  "num_key_value_heads": 8, "intermediate_size": 21504, "layer_norm_epsilon": 1e-5, "max_position_embeddings": 4096,
  "mamba_num_heads": 128, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8,
  "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688})";

// A layer is one block, which the pattern gives as a mark, and layers_block_type by name.
constexpr auto kNemotronBlocks = std::to_array<std::pair<std::string_view, char>>({{"mamba", 'M'},
                                                                                   {"linear_attention", 'M'},
                                                                                   {"attention", '*'},
                                                                                   {"full_attention", '*'},
                                                                                   {"mlp", '-'},
                                                                                   {"moe", 'E'}});

std::string read_nemotron_pattern(const Settings& settings) {
  const std::string_view key = settings.has("layer_types") ? "layer_types" : "layers_block_type";
  if (!settings.has(key)) {
    std::string pattern = settings.text("hybrid_override_pattern").value_or("");
    if (!pattern.empty() && pattern.find_first_not_of("M*-E") == std::string::npos) return pattern;
    settings.reject("hybrid_override_pattern", "it must have an M, *, - or E for each layer");
  }
  std::string pattern;
  for (const std::string& name : settings.texts(key)) {
    const auto* block = std::ranges::find_if(kNemotronBlocks, [&](const auto& known) { return known.first == name; });
    if (block == kNemotronBlocks.end()) {
      settings.reject(key, fmt::format("{} is not supported", name), ErrorKind::kUnsupported);
    }
    pattern += block->second;
  }
  return pattern;
}

// It has no rope.
Plan<Mixer> read_nemotron_attention(const Settings& settings, const DecoderSpec& spec) {
  settings.require_flag("attention_bias", false);
  settings.require_absent("sliding_window");
  AttentionSpec attention =
      read_attention(settings, spec, {.usual_head_size = settings.count("attention_head_dim").value_or(128)});
  attention.module = "mixer";
  return plan_self_attention(attention);
}

Plan<Mixer> read_nemotron_mamba(const Settings& settings, const DecoderSpec& spec) {
  settings.require_text("mamba_hidden_act", {"silu", "swish"});
  const Mamba2Spec mamba{.hidden_size = spec.hidden_size,
                         .heads = settings.required_count("mamba_num_heads", kMaxHeads),
                         .groups = settings.required_count("n_groups"),
                         .head_size = settings.required_count("mamba_head_dim", kMaxHeadSize),
                         .state_size = settings.required_count("ssm_state_size", kMaxHeadSize),
                         .taps = read_taps(settings, "conv_kernel", 4),
                         .epsilon = spec.norm.epsilon,
                         .convolution_bias = settings.flag("use_conv_bias").value_or(true),
                         .projection_bias = settings.flag("use_bias").value_or(false),
                         .decay = read_time_step_limit(settings)};
  if (mamba.heads % mamba.groups != 0) {
    settings.reject("n_groups", fmt::format("it must divide mamba_num_heads ({})", mamba.heads));
  }
  return plan_mamba2(mamba, "mixer");
}

Plan<FeedForward> read_nemotron_mlp(const Settings& settings, const DecoderSpec& spec) {
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.bias = settings.flag("mlp_bias").value_or(false);
  mlp.activation = Activation::kSquaredRelu;
  return plan_mlp(mlp, "mixer");
}

Plan<FeedForward> read_nemotron_experts(const Settings& settings, const DecoderSpec& spec) {
  settings.require_flag("mlp_bias", false);
  settings.require_number("n_shared_experts", 1);
  settings.require_text("scoring_func", {"sigmoid"});
  MixtureSpec mixture = read_mixture(
      settings, spec,
      {.experts = 8,
       .routing = {.chosen = 2, .scoring = Scoring::kSigmoid, .normalize = true},
       .correction_bias = true,
       .shared_size = settings.required_count("moe_shared_expert_intermediate_size", kMaxMlpSize),
       .activation = Activation::kSquaredRelu,
       .latent_size = settings.has("moe_latent_size") ? settings.required_count("moe_latent_size", kMaxRank) : 0});
  read_routing(settings, mixture);
  return plan_mixture(mixture);
}

Blueprint describe_nemotron_h(const ModelConfig& given) {
  const std::string pattern = read_nemotron_pattern(given.settings);
  const Settings settings = with_defaults(given, kNemotronDefaults)
                                .settings.with_defaults(fmt::format(R"({{"num_hidden_layers": {}}})", pattern.size()))
                                .with_aliases({{"n_groups", "mamba_n_groups"},
                                               {"conv_kernel", "mamba_d_conv"},
                                               {"time_step_limit", "mamba_dt_limit"},
                                               {"use_conv_bias", "mamba_conv_bias"}});
  settings.require_text("mlp_hidden_act", {"relu2"});
  DecoderSpec spec = read_decoder_spec(settings, "layer_norm_epsilon");
  spec.names = {.body = "backbone", .embedding = "embeddings"};
  spec.final_norm = "norm_f";
  if (spec.layers > count_of(pattern)) {
    settings.reject("num_hidden_layers", fmt::format("the kinds of only {} layers are given", pattern.size()));
  }
  if (pattern.find_first_of("M*") >= static_cast<size_t>(spec.layers)) {
    settings.reject("num_hidden_layers", "one of the layers must be Mamba2 or attention");
  }

  const auto if_used = [&](char mark, auto read) {
    return pattern.find(mark) != std::string::npos ? read(settings, spec) : nullptr;
  };
  const auto load_layer = [spec, pattern, mamba = if_used('M', read_nemotron_mamba),
                           attention = if_used('*', read_nemotron_attention), mlp = if_used('-', read_nemotron_mlp),
                           experts = if_used('E', read_nemotron_experts)](const Loader& loader, int layer) {
    const char mark = pattern[layer];
    ResidualBranch branch{loader.norm("norm", spec.hidden_size, spec.norm)};
    if (mark == 'M' || mark == '*') {
      return make_residual_layer(std::move(branch), {}, {.mixer = (mark == 'M' ? mamba : attention)(loader, layer)});
    }
    return make_residual_layer({}, std::move(branch), {.feed_forward = (mark == 'E' ? experts : mlp)(loader, layer)});
  };
  return {spec, load_layer};
}

}  // namespace

std::vector<Family> nemotron_h_families() { return {{"NemotronHForCausalLM", "nemotron_h", describe_nemotron_h}}; }

}  // namespace estafet
