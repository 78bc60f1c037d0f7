#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// residual += scale * output_norm(block(input_norm(residual)))
struct ResidualBranch {
  std::unique_ptr<Norm> input_norm;  // either may be null
  std::unique_ptr<Norm> output_norm;
  float scale = 1;  // it must be 1 with an output norm
};

// Either block may be null.
std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, ResidualBranch feed_forward_branch,
                                           Blocks blocks);

// residual += mixer(norm(residual)) + feed_forward(norm(residual))
std::unique_ptr<Layer> make_parallel_layer(std::unique_ptr<Norm> norm, Blocks blocks);

// Runs `inner`, and then multiplies the hidden state, which is the start of the residual.
std::unique_ptr<Layer> make_scaled_layer(std::unique_ptr<Layer> inner, int hidden_size, float factor);

// Runs `layer` on the first `hidden_size` columns of the residual, and makes the rest its Pass::shared_selection(). So
// a selection crosses pipeline stages, and narrows to the output rows, with the residual.
std::unique_ptr<Layer> carry_selection(std::unique_ptr<Layer> layer, int hidden_size);

}  // namespace estafet
