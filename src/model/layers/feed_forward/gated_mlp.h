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

// down(gating(gate(x), up(x))). `loader` is at the block. The projections are gate_proj, up_proj and down_proj, or w1,
// w3 and w2; or the first two are one, as gate_up_proj, or as input_linear beside output_linear.
// With an activation it is down(activation(up(x))), and the two may also be c_fc and c_proj.
std::unique_ptr<FeedForward> load_gated_mlp(const Loader& loader, const MlpSpec& spec);
bool has_gated_mlp(const Loader& loader);

Plan<FeedForward> plan_gated_mlp(const MlpSpec& spec, const std::string& name = "mlp");

}  // namespace estafet
