#include "model/drafters/head_settings.h"

#include <algorithm>

#include "model/settings/attention.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

constexpr int kMostHeadLayers = 32;
constexpr int kMostTappedLayers = 64;

DecoderSpec read_head_sizes(const Settings& settings, const HeadTarget& target) {
  if (settings.required_count("vocab_size") != target.spec.vocabulary_size) {
    settings.reject("vocab_size", fmt::format("the served model's is {}; choose a head that was trained for it",
                                              target.spec.vocabulary_size));
  }
  return {.vocabulary_size = target.spec.vocabulary_size,
          .hidden_size = settings.required_count("hidden_size", kMaxHiddenSize),
          .layers = settings.required_count("num_hidden_layers", kMostHeadLayers),
          .norm = {.epsilon = settings.positive_float("rms_norm_eps", 1e-6)}};
}

}  // namespace

HeadLayers read_head_layers(const ModelConfig& config, const HeadTarget& target) {
  const Settings& outer = config.settings;
  // Whatever length it was trained for, a head meets every position of the model's.
  const ModelConfig inner{.settings = outer.object("transformer_layer_config").value_or(outer),
                          .context_length = target.config.context_length};
  const Settings& settings = inner.settings;
  settings.require_text("model_type", {"llama", "mistral", "qwen2", "qwen3"});
  require_silu(settings);
  const DecoderSpec spec = read_head_sizes(settings, target);
  const bool names_size = outer.has("target_hidden_size");
  if (outer.count("target_hidden_size").value_or(spec.hidden_size) != target.spec.hidden_size) {
    (names_size ? outer : settings)
        .reject(names_size ? "target_hidden_size" : "hidden_size",
                fmt::format("the served model's hidden_size is {}; choose a head that was trained for it",
                            target.spec.hidden_size));
  }
  const std::string type = settings.text("model_type").value_or("llama");
  AttentionKind kind{.reads_bias = true, .head_norms = type == "qwen3"};
  if (type == "qwen3") kind.usual_head_size = 128;
  HeadLayers layers{settings, spec, read_rotary_attention(inner, spec, kind), read_mlp(settings, spec)};
  if (type == "qwen2") layers.attention.qkv_bias = true;
  layers.mlp.bias = settings.flag("mlp_bias").value_or(false);
  for (const bool slides : read_sliding_layers(settings, spec.layers, [](int /*layer*/) { return false; })) {
    layers.windows.push_back(slides ? read_sliding_window(settings) : 0);
  }
  layers.guessable_tokens = outer.has("draft_vocab_size")
                                ? outer.required_count("draft_vocab_size", spec.vocabulary_size)
                                : spec.vocabulary_size;
  return layers;
}

std::vector<int> read_tapped_layers(const Settings& settings, std::string_view key, const HeadTarget& target,
                                    int offset) {
  std::vector<int> layers = settings.integers(key);
  if (count_of(layers) > kMostTappedLayers) {
    settings.reject(key, fmt::format("a head reads at most {}", kMostTappedLayers));
  }
  for (int& layer : layers) {
    if (layer < -offset || layer > target.spec.layers - offset) {
      settings.reject(key, fmt::format("the served model has {} layers", target.spec.layers));
    }
    layer += offset;
  }
  if (!std::ranges::is_sorted(layers)) settings.reject(key, "the layers must be in ascending order");
  return layers;
}

}  // namespace estafet
