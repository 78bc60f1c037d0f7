#include "model/settings/attention.h"

#include <cmath>

#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {

AttentionSpec read_attention(const Settings& settings, const DecoderSpec& spec, const AttentionKind& kind) {
  const int heads = settings.required_count("num_attention_heads", kMaxHeads);
  const int kv_heads = settings.count("num_key_value_heads").value_or(heads);
  if (heads % kv_heads != 0) {
    settings.reject("num_key_value_heads", fmt::format("it must divide num_attention_heads ({})", heads));
  }
  const std::optional<int> given = settings.has("head_dim") ? settings.count("head_dim") : kind.usual_head_size;
  if (!given && spec.hidden_size % heads != 0) {
    settings.reject("num_attention_heads", fmt::format("it must divide hidden_size ({})", spec.hidden_size));
  }
  const int head_size = given.value_or(spec.hidden_size / heads);
  if (head_size % 2 != 0 || head_size > kMaxHeadSize) {
    settings.reject(given ? "head_dim" : "num_attention_heads",
                    fmt::format("a head's size ({}) must be even and at most {}", head_size, kMaxHeadSize));
  }
  const bool bias = kind.reads_bias && settings.flag("attention_bias").value_or(false);
  return {.hidden_size = spec.hidden_size,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = static_cast<float>(1 / std::sqrt(head_size)),
          .qkv_bias = bias,
          .output_bias = bias,
          .head_norms = kind.head_norms ? std::optional(spec.norm) : std::nullopt};
}

AttentionSpec read_rotary_attention(const ModelConfig& config, const DecoderSpec& spec, const AttentionKind& kind) {
  AttentionSpec attention = read_attention(config.settings, spec, kind);
  attention.rope = read_whole_rope(config, attention.head_size);
  return attention;
}

int read_sliding_window(const Settings& settings) {
  return settings.is_null("sliding_window") ? 0 : settings.count("sliding_window").value_or(4096);
}

int read_optional_window(const Settings& settings) {
  return settings.flag("use_sliding_window").value_or(false) ? read_sliding_window(settings) : 0;
}

LayerSet read_sliding_layers(const Settings& settings, int layers, const std::function<bool(int layer)>& usually) {
  return choose_layers(settings, layers, {.chosen = {"sliding_attention"}, .others = {"full_attention"}}, usually);
}

LayerSet read_sliding_layers(const Settings& settings, int layers, int window,
                             const std::function<bool(int layer)>& usually) {
  LayerSet sliding = read_sliding_layers(settings, layers, [&](int layer) { return window > 0 && usually(layer); });
  if (window == 0 && any_layer(sliding)) settings.reject("layer_types", "the configuration turns on no sliding_window");
  return sliding;
}

Plan<Mixer> plan_windows(const Settings& settings, int layers, AttentionSpec attention, int window, int first_layer) {
  const LayerSet sliding =
      read_sliding_layers(settings, layers, window, [&](int layer) { return layer >= first_layer; });
  const Plan<Mixer> full = plan_self_attention(attention);
  attention.window = window;
  return by_layer(sliding, plan_self_attention(attention), full);
}

Plan<Mixer> plan_periodic_windows(const Settings& settings, int layers, const AttentionSpec& sliding,
                                  const AttentionSpec& full, int period) {
  const LayerSet slides = read_sliding_layers(settings, layers, [&](int layer) { return (layer + 1) % period != 0; });
  if (sliding.window == 0 && any_layer(slides)) settings.reject("sliding_window", "some layers have a window");
  return by_layer(slides, plan_self_attention(sliding), plan_self_attention(full));
}

LayerSet read_rotary_layers(const Settings& settings, int layers) {
  constexpr std::string_view kKey = "no_rope_layers";
  // Llama 4's published list is empty.
  std::vector<int> marks = settings.integers(kKey);
  if (!marks.empty()) marks = read_layer_numbers(settings, layers, kKey);
  const int interval = settings.count("no_rope_layer_interval").value_or(4);
  LayerSet rotary(layers);
  for (int layer = 0; layer < layers; ++layer) {
    rotary[layer] = (marks.empty() ? (layer + 1) % interval : marks[layer]) != 0;
  }
  return rotary;
}

float read_temperature_growth(const Settings& settings, std::string_view key, double usual) {
  const double growth = settings.number(key).value_or(usual);
  if (growth < 0 || growth > 100) settings.reject(key, "it must be from 0 to 100");
  return static_cast<float>(growth);
}

int read_index_head_size(const Settings& settings, std::string_view key, int turned) {
  const int size = settings.required_count(key, kMaxHeadSize);
  if (size < turned) {
    settings.reject(key, fmt::format("it must be at least the {} elements that the rope turns", turned));
  }
  return size;
}

void read_index_groups(const Settings& settings, std::string_view budget_key, std::string_view group_key,
                       IndexerSpec& indexer) {
  const int budget = settings.required_count(budget_key, kMaxKeptTokens);
  indexer.group_size = settings.required_count(group_key, kMaxGroupSize);
  if (budget % indexer.group_size != 0) {
    settings.reject(group_key, fmt::format("it must divide {} ({})", budget_key, budget));
  }
  indexer.kept = budget / indexer.group_size;
}

}  // namespace estafet
