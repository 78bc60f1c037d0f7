#include <algorithm>

#include "base/json.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kLlama4Defaults = R"({
  "num_key_value_heads": 8, "head_dim": 128, "intermediate_size_mlp": 16384, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
  "max_position_embeddings": 131072, "attention_chunk_size": 8192, "use_qk_norm": true, "floor_scale": 8192,
  "attn_temperature_tuning": true})";

Temperature read_llama4_temperature(const Settings& settings) {
  constexpr std::string_view kKey = "attn_temperature_tuning";
  // The first published configurations have a number here.
  const bool numeric = settings.has(kKey) && settings.find(kKey)->is_number();
  if (numeric ? settings.integer(kKey) == 0 : !settings.flag(kKey).value_or(false)) return {};
  return {read_temperature_growth(settings, "attn_scale", 0.1), settings.required_count("floor_scale"), /*offset=*/1};
}

// A layer has a rope and usually sees one chunk, or it has a temperature and usually sees everything.
Plan<Mixer> read_llama4_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec plain = read_attention(settings, spec, {.reads_bias = true});
  plain.temperature = read_llama4_temperature(settings);
  const bool normed = settings.flag("use_qk_norm").value_or(false);
  AttentionSpec turned = read_rotary_attention(config, spec, {.reads_bias = true, .head_norms = normed});
  turned.interleaved_rope = true;
  turned.query_norm = turned.key_norm = "";
  // In Llama 4 these norms follow the rope, and here they precede it. They have no weights, so the only difference is
  // that there they cancel the rope's scale.
  if (normed && turned.rope) turned.rope->scale = 1;

  const LayerSet rotary = read_rotary_layers(settings, spec.layers);
  const int chunk = settings.count("attention_chunk_size").value_or(0);
  const LayerSet chunked =
      choose_layers(settings, spec.layers, {.chosen = {"chunked_attention"}, .others = {"full_attention"}},
                    [&](int layer) { return chunk > 0 && rotary[layer]; });
  if (chunk == 0 && any_layer(chunked)) settings.reject("attention_chunk_size", "some layers have chunks");
  return [=](const Loader& loader, int layer) {
    AttentionSpec own = rotary[layer] ? turned : plain;
    own.chunked = chunked[layer];
    own.window = own.chunked ? chunk : 0;
    return load_self_attention(loader, own, layer);
  };
}

Plan<FeedForward> read_llama4_feed_forward(const Settings& settings, const DecoderSpec& spec) {
  require_silu(settings);
  const Routing routing{.chosen = 1, .scoring = Scoring::kSigmoid, .by_logits = true};
  MixtureSpec mixture = read_mixture(settings, spec, {.experts = 16, .routing = routing}, "intermediate_size");
  mixture.shared_size = mixture.expert_size;
  mixture.weighs_inputs = true;
  mixture.stacking.transposed = true;
  const int step = settings.count("interleave_moe_layer_step").value_or(1);
  const std::vector<int> listed = settings.integers("moe_layers");
  LayerSet sparse(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    sparse[layer] = settings.has("moe_layers") ? std::ranges::count(listed, layer) > 0 : (layer + 1) % step == 0;
  }
  return by_layer(sparse, plan_mixture(mixture),
                  plan_mlp(read_mlp(settings, spec, "intermediate_size_mlp"), "feed_forward"));
}

Blueprint describe_llama4(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kLlama4Defaults);
  const DecoderSpec spec = read_decoder_spec(config.settings, "rms_norm_eps", {"attention_chunk_size"});
  return pre_norm_decoder(spec, {read_llama4_attention(config, spec), read_llama4_feed_forward(config.settings, spec)});
}

}  // namespace

std::vector<Family> llama4_families() {
  return {{"Llama4ForCausalLM", "llama4_text", describe_llama4},
          {"Llama4ForConditionalGeneration", "llama4", describe_llama4}};
}

}  // namespace estafet
