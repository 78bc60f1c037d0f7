#pragma once

#include <memory>
#include <vector>

#include "model/family.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/mixture.h"
#include "model/layers/mla.h"

// Readers of the settings that DeepSeek's families, and those derived from them, spell alike.

namespace estafet {

// The sizes and the scale, without a rope.
MlaSpec read_mla(const Settings& settings, const DecoderSpec& spec);
// Adds the rope, and the correction that YaRN makes to the scale.
void read_mla_rope(const ModelConfig& config, MlaSpec& mla);
// With a key for each token. A rope turns `turned` elements of each head.
IndexerSpec read_indexer(const Settings& settings, int hidden_size, int turned);
Gating read_swiglu_limit(const Settings& settings);

// Dense MLPs in some layers, usually the first, and in the others a mixture with shared experts.
struct FeedForwardPlan {
  // `loader` is at the layer.
  std::unique_ptr<FeedForward> load(const Loader& loader, int layer) const;

  std::vector<bool> sparse;  // by layer
  MlpSpec dense;
  MixtureSpec mixture;
};

// `defaults` has the family's scoring: softmax as in DeepSeek-V2, or sigmoid with a correction bias as in DeepSeek-V3.
FeedForwardPlan read_feed_forward_plan(const Settings& settings, const DecoderSpec& spec, const Routing& defaults,
                                       int default_shared_experts);

}  // namespace estafet
