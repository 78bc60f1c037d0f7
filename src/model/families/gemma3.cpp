#include <cmath>
#include <utility>

#include "base/json.h"
#include "model/family_settings.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"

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
  config.settings = Settings(std::move(single), settings.origin());
  return read_whole_rope(config, head_size);
}

std::vector<AttentionSpec> read_gemma3_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  require_flag(settings, "use_bidirectional_attention", false);
  AttentionSpec full = read_attention_heads(settings, spec);
  full.scale = static_cast<float>(1 / std::sqrt(settings.required_positive("query_pre_attn_scalar")));
  if (!std::isnormal(full.scale)) settings.reject("query_pre_attn_scalar", "it must be within the range of float32");
  full.qkv_bias = full.output_bias = settings.flag("attention_bias").value_or(false);
  full.head_norms = spec.norm;
  full.rope = read_gemma3_rope(config, /*sliding=*/false, full.head_size);
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  sliding.rope = read_gemma3_rope(config, /*sliding=*/true, full.head_size);

  const std::vector<std::string> types =
      read_layer_types(settings, spec.layers, {"full_attention", "sliding_attention"});
  const int pattern = settings.count("sliding_window_pattern").value_or(6);
  std::vector<AttentionSpec> layers(spec.layers, full);
  for (int layer = 0; layer < spec.layers; ++layer) {
    if (types.empty() ? (layer + 1) % pattern == 0 : types[layer] == "full_attention") continue;
    if (sliding.window == 0) settings.reject("sliding_window", fmt::format("layer {} has a window", layer));
    layers[layer] = sliding;
  }
  return layers;
}

Gating read_gemma3_gating(const Settings& settings) {
  require_text(settings, "hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "silu", "swish"});
  return settings.text("hidden_activation").value_or("gelu").starts_with("gelu") ? kGeluGating : Gating{};
}

Blueprint describe_gemma3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGemma3Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden_size));
  const MlpSpec mlp{.hidden_size = spec.hidden_size,
                    .size = settings.required_count("intermediate_size", kMaxMlpSize),
                    .gating = read_gemma3_gating(settings)};
  return {spec, [=, attention = read_gemma3_attention(config, spec)](const Loader& loader, int layer) {
            const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
            ResidualBranch first{norm("input_layernorm"), norm("post_attention_layernorm")};
            ResidualBranch second{norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")};
            auto mixer = load_self_attention(loader.under("self_attn"), attention[layer], layer);
            return make_residual_layer(std::move(first), std::move(mixer), std::move(second),
                                       load_gated_mlp(loader.under("mlp"), mlp));
          }};
}

}  // namespace

std::vector<Family> gemma3_families() {
  return {{"Gemma3ForCausalLM", "gemma3_text", describe_gemma3},
          {"Gemma3ForConditionalGeneration", "gemma3", describe_gemma3}};
}

}  // namespace estafet
