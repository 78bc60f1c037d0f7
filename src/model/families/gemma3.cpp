#include <utility>

#include "base/json.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/gemma.h"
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
  full.scale = read_gemma_scale(settings);
  full.rope = read_gemma3_rope(config, /*sliding=*/false, full.head_size);
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  sliding.rope = read_gemma3_rope(config, /*sliding=*/true, full.head_size);
  return plan_periodic_windows(settings, spec.layers, sliding, full,
                               settings.count("sliding_window_pattern").value_or(6));
}

Blueprint describe_gemma3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGemma3Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_gemma_spec(settings);
  spec.norm.offset = 1;
  const MlpSpec mlp = read_gemma_mlp(settings, spec);
  return gemma_decoder(spec, {read_gemma3_attention(config, spec), plan_mlp(mlp)});
}

}  // namespace

std::vector<Family> gemma3_families() {
  return {{"Gemma3ForCausalLM", "gemma3_text", describe_gemma3},
          {"Gemma3ForConditionalGeneration", "gemma3", describe_gemma3}};
}

}  // namespace estafet
