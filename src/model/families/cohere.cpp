#include <utility>

#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kCohereDefaults = R"({
  "layer_norm_eps": 1e-5, "logit_scale": 0.0625, "max_position_embeddings": 8192, "tie_word_embeddings": true})";

DecoderSpec read_cohere_spec(const Settings& settings) {
  DecoderSpec spec = read_decoder_spec(settings, "layer_norm_eps");
  spec.norm.kind = NormKind::kLayer;
  spec.logit_scale = settings.positive_float("logit_scale");
  return spec;
}

AttentionSpec read_cohere_attention(const ModelConfig& config, const DecoderSpec& spec) {
  config.settings.require_flag("use_qk_norm", false);
  AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true});
  attention.interleaved_rope = true;
  return attention;
}

Blueprint cohere_decoder(const Settings& settings, const DecoderSpec& spec, const Plan<Mixer>& attention) {
  require_silu(settings);
  const BlockPlans plans{attention, plan_mlp(read_mlp(settings, spec))};
  const auto load_layer = [=](const Loader& loader, int layer) {
    Blocks blocks = plans.load(loader, layer);
    return make_parallel_layer(loader.norm("input_layernorm", spec.hidden_size, spec.norm), std::move(blocks));
  };
  return {spec, load_layer};
}

Blueprint describe_cohere(const ModelConfig& given) {
  const ModelConfig config = with_defaults(with_defaults(given, kCohereDefaults), R"({"rope_theta": 5e5})");
  const DecoderSpec spec = read_cohere_spec(config.settings);
  return cohere_decoder(config.settings, spec, plan_self_attention(read_cohere_attention(config, spec)));
}

// Only the layers with a window have a rope.
Blueprint describe_cohere2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kCohereDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_cohere_spec(settings);
  AttentionSpec sliding = read_cohere_attention(config, spec);
  AttentionSpec full = sliding;
  sliding.window = read_sliding_window(settings);
  full.rope.reset();
  const int period = settings.count("sliding_window_pattern").value_or(4);
  return cohere_decoder(settings, spec, plan_periodic_windows(settings, spec.layers, sliding, full, period));
}

}  // namespace

std::vector<Family> cohere_families() {
  return {{"CohereForCausalLM", "cohere", describe_cohere}, {"Cohere2ForCausalLM", "cohere2", describe_cohere2}};
}

}  // namespace estafet
