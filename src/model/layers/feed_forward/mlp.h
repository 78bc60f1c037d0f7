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

// output_norm(block(input_norm(x)))
struct NormedBlock {
  std::unique_ptr<Norm> input_norm;
  std::unique_ptr<FeedForward> block;
  std::unique_ptr<Norm> output_norm;
};

// The sum of two blocks, as Gemma 4 has experts beside its MLP. Run it without BlockInput::norm, and not in place.
std::unique_ptr<FeedForward> make_summed_blocks(NormedBlock first, NormedBlock second);

}  // namespace estafet
