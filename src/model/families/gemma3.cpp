#include <cmath>
#include <utility>

#include "base/json.h"
#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// The published multimodal configurations give only what differs from these.
constexpr std::string_view kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
  "max_position_embeddings": 131072, "tie_word_embeddings": true})";

// Parameters are given for each type of layer, or else they are full attention's, and the other type has only a base.
RopeTable read_gemma3_rope(ModelConfig config, bool sliding, int head_size) {
  const Settings& settings = config.settings;
  const char* theta_key = sliding ? "rope_local_base_freq" : "rope_theta";
  Json single = settings.json();
  single["rope_theta"] = settings.number(theta_key).value_or(sliding ? 1e4 : 1e6);
  if (single["rope_theta"] <= 1) settings.reject(theta_key, "it must be greater than 1");
  single.erase("original_max_position_embeddings");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    std::optional<Settings> given = settings.object(key);
    if (given && (given->has("full_attention") || given->has("sliding_attention"))) {
      given = given->object(sliding ? "sliding_attention" : "full_attention");
    } else if (sliding) {
      given.reset();
    }
    single[key] = given ? given->json() : Json();
    if (given && given->has("rope_theta")) single["rope_theta"] = single[key]["rope_theta"];
  }
  if (single["rope_parameters"].is_object() && single["rope_scaling"].is_object()) {
    // In this family alone, the scaling amends the parameters.
    Json amended = single["rope_parameters"];
    if (single["rope_scaling"].contains("type")) amended.erase("rope_type");
    amended.update(single["rope_scaling"]);
    single["rope_scaling"] = std::move(amended);
  }
  config.settings = Settings(std::move(single), settings.origin());
  return read_whole_rope(config, head_size);
}

Plan<Mixer> read_gemma3_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  settings.require_flag("use_bidirectional_attention", false);
  AttentionSpec full = read_attention(settings, spec, {.reads_bias = true, .head_norms = true});
  full.scale = static_cast<float>(1 / std::sqrt(double{settings.positive_float("query_pre_attn_scalar")}));
  full.rope = read_gemma3_rope(config, /*sliding=*/false, full.head_size);
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  sliding.rope = read_gemma3_rope(config, /*sliding=*/true, full.head_size);

  const int pattern = settings.count("sliding_window_pattern").value_or(6);
  const LayerSet slides =
      read_sliding_layers(settings, spec.layers, [&](int layer) { return (layer + 1) % pattern != 0; });
  if (sliding.window == 0 && any_layer(slides)) settings.reject("sliding_window", "some layers have a window");
  return by_layer(slides, plan_self_attention(sliding), plan_self_attention(full));
}

Gating read_gemma3_gating(const Settings& settings) {
  settings.require_text("hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "silu", "swish"});
  return settings.text("hidden_activation").value_or("gelu").starts_with("gelu") ? kGeluGating : Gating{};
}

Blueprint describe_gemma3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGemma3Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden_size));
  MlpSpec mlp = read_mlp(settings, spec);
  mlp.gating = read_gemma3_gating(settings);
  const BlockPlans plans{read_gemma3_attention(config, spec), plan_gated_mlp(mlp)};

  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
    ResidualBranch first{norm("input_layernorm"), norm("post_attention_layernorm")};
    ResidualBranch second{norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")};
    return make_residual_layer(std::move(first), std::move(second), plans.load(loader, layer));
  };
  return {spec, load_layer};
}

}  // namespace

std::vector<Family> gemma3_families() {
  return {{"Gemma3ForCausalLM", "gemma3_text", describe_gemma3},
          {"Gemma3ForConditionalGeneration", "gemma3", describe_gemma3}};
}

}  // namespace estafet
