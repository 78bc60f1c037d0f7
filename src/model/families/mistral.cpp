#include <utility>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kMistralDefaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072})";
constexpr std::string_view kMinistral3Defaults = R"({
  "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
  "sliding_window": null,
  "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
                      "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";

Blueprint mistral_decoder(const Settings& settings, const DecoderSpec& spec, const AttentionSpec& attention) {
  require_silu(settings);
  return pre_norm_decoder(spec, {plan_windows(settings, spec.layers, attention, read_sliding_window(settings)),
                                 plan_mlp(read_mlp(settings, spec))});
}

Blueprint describe_mistral(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMistralDefaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  return mistral_decoder(config.settings, spec, read_rotary_attention(config, spec));
}

Blueprint describe_ministral3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMinistral3Defaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  AttentionSpec attention = read_attention(config.settings, spec);
  RopeSettings rope = read_rope_settings(config.settings);
  if (std::exchange(rope.temperature_growth, 0) != 0) {
    attention.temperature = {.growth = read_temperature_growth(rope.parameters, "llama_4_scaling_beta", 0),
                             .period = rope.parameters.required_count("original_max_position_embeddings")};
  }
  attention.rope = make_whole_rope(config, rope, attention.head_size);
  return mistral_decoder(config.settings, spec, attention);
}

// The multimodal wrapper of Mistral Small and Ministral 3. It is tied by default, though Mistral Small has a head.
Blueprint describe_mistral3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, R"({"tie_word_embeddings": true})");
  config.settings.require_text(kTextModelTypeKey, {"mistral", "ministral", "ministral3"});
  const bool is_ministral3 = config.settings.text(kTextModelTypeKey) == "ministral3";
  Blueprint blueprint = is_ministral3 ? describe_ministral3(config) : describe_mistral(config);
  blueprint.spec.stored_head_unties = true;
  return blueprint;
}

}  // namespace

std::vector<Family> mistral_families() {
  return {{"MistralForCausalLM", "mistral", describe_mistral},
          {"MinistralForCausalLM", "ministral", describe_mistral},
          {"Ministral3ForCausalLM", "ministral3", describe_ministral3},
          {"Mistral3ForConditionalGeneration", "mistral3", describe_mistral3}};
}

}  // namespace estafet
