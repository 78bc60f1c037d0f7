#pragma once

#include <memory>
#include <vector>

#include "checkpoint/vision_config.h"
#include "model/loading/loader.h"

namespace estafet {

struct TowerLayer {
  std::unique_ptr<Norm> attention_norm;
  std::unique_ptr<Linear> queries_keys_values;
  std::unique_ptr<Linear> attention_output;
  std::unique_ptr<Norm> mlp_norm;
  std::unique_ptr<Linear> up;
  std::unique_ptr<Linear> down;
};

// Makes one token of each square of patches, in the order of these members. Only `output` is always there.
struct Merger {
  std::unique_ptr<Norm> patch_norm;
  bool averages = false;  // or else it lays the patches side by side
  std::unique_ptr<Norm> token_norm;
  std::unique_ptr<Linear> hidden;  // as wide as its input
  std::unique_ptr<Linear> output;
};

struct TowerWeights {
  std::unique_ptr<Linear> patch_embedding;
  TensorSource positions;  // it can be read only while the checkpoint is open
  std::vector<TowerLayer> layers;
  Merger merger;
  std::vector<Merger> deep_mergers;  // for TowerConfig::deep_layers
};

// `loader` is at the checkpoint's root. Every rank holds all of a tower, and --quantization leaves it alone.
TowerWeights load_tower_weights(const VisionConfig& config, const Loader& loader);

}  // namespace estafet
