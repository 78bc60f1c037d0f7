#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "model/family.h"
#include "model/layers/attention/self_attention.h"

namespace estafet {

// What a family's attention has, whatever its configuration says.
struct AttentionKind {
  std::optional<int> usual_head_size;  // without it, hidden_size / num_attention_heads
  bool reads_bias = false;             // attention_bias may give each projection a bias
  bool head_norms = false;             // of the queries and keys, in the form of the decoder's norms
};

// Without a rope or a window.
AttentionSpec read_attention(const Settings& settings, const DecoderSpec& spec, const AttentionKind& kind = {});
// With a rope that turns the whole head.
AttentionSpec read_rotary_attention(const ModelConfig& config, const DecoderSpec& spec, const AttentionKind& kind = {});

// sliding_window, where null means none. An absent key means 4096, as in transformers.
int read_sliding_window(const Settings& settings);
// The same, but 0 unless use_sliding_window is set.
int read_optional_window(const Settings& settings);
// The layers that layer_types gives a window, or without that setting those that `usually` picks.
LayerSet read_sliding_layers(const Settings& settings, int layers, const std::function<bool(int layer)>& usually);
// The same for a family in which `window` may be 0. Then no layer slides, and layer_types may not say that one does.
LayerSet read_sliding_layers(const Settings& settings, int layers, int window,
                             const std::function<bool(int layer)>& usually);
// Gives `window`, which may be 0, to the sliding layers: usually those from `first_layer` on.
Plan<Mixer> plan_windows(const Settings& settings, int layers, AttentionSpec attention, int window,
                         int first_layer = 0);
// The sliding layers, which are usually all but every `period`th, get `sliding`, and the others `full`.
Plan<Mixer> plan_periodic_windows(const Settings& settings, int layers, const AttentionSpec& sliding,
                                  const AttentionSpec& full, int period);

// The layers that have a rope, which no_rope_layers marks with 1: usually all but every no_rope_layer_interval-th.
LayerSet read_rotary_layers(const Settings& settings, int layers);
// A temperature's growth: 0 is none.
float read_temperature_growth(const Settings& settings, std::string_view key, double usual);

// The size of an indexer's heads, of which a rope turns `turned` elements.
int read_index_head_size(const Settings& settings, std::string_view key, int turned);
// Makes an indexer keep whole groups of the size `group_key`, up to a budget of tokens.
void read_index_groups(const Settings& settings, std::string_view budget_key, std::string_view group_key,
                       IndexerSpec& indexer);

}  // namespace estafet
