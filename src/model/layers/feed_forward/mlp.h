#pragma once

#include <memory>
#include <string>

#include "model/layers/layer.h"

namespace estafet {

struct MlpSpec {
  int hidden_size = 0;
  int size = 0;
  bool bias = false;
  Gating gating;
  Activation activation = Activation::kNone;  // with one, there is no gate
};

// down(gating(gate(x), up(x))), or with an activation down(activation(up(x))). `loader` is at the block. The spelling
// of the projections, and whether the first two are stored as one, are told from the tensors' names.
std::unique_ptr<FeedForward> load_mlp(const Loader& loader, const MlpSpec& spec);
bool has_mlp(const Loader& loader);

Plan<FeedForward> plan_mlp(const MlpSpec& spec, const std::string& name = "mlp");

}  // namespace estafet
