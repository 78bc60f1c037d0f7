#pragma once

#include <string>
#include <vector>

#include "model/family.h"
#include "model/layers/attention/mla.h"
#include "model/layers/feed_forward/mixture.h"
#include "model/layers/residual/strands.h"

// Readers of the settings that DeepSeek's families, and those derived from them, spell alike.

namespace estafet {

// The sizes and the scale, without a rope.
MlaSpec read_mla(const Settings& settings, const DecoderSpec& spec);
// Adds the rope, and the correction that YaRN makes to the scale.
void read_mla_rope(const ModelConfig& config, MlaSpec& mla);
// With a key for each token. A rope turns `turned` elements of each head.
IndexerSpec read_indexer(const Settings& settings, int hidden_size, int turned);

// The layers that attend each have an indexer, or borrow the latest one's selection.
struct IndexedLayers {
  Plan<Mixer> plan;
  int selection_columns = 0;  // that the residual needs for Pass::shared_selection(); 0 if no layer borrows
  std::vector<std::string> spare_tensors;  // some checkpoints also have indexers in the layers that borrow
};
IndexedLayers read_indexed_layers(const Settings& settings, const LayerSet& attends, const MlaSpec& indexing);

Gating read_swiglu_limit(const Settings& settings);

struct FeedForwardKind {
  // The defaults, and the family's scoring: softmax as in DeepSeek-V2, or sigmoid with a correction bias as in V3.
  Routing routing;
  int experts = 0;         // by default, or 0 if the number is required
  int shared_experts = 1;  // by default
  Gating gating;
};

// Dense MLPs in some layers, usually the first, and in the others a mixture with shared experts.
Plan<FeedForward> read_deepseek_feed_forward(const Settings& settings, const DecoderSpec& spec,
                                             const FeedForwardKind& kind);

// From the keys that start with hc_.
HyperSpec read_hyper_connections(const Settings& settings, const DecoderSpec& spec);

}  // namespace estafet
