#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// residual += scale * output_norm(block(input_norm(residual)))
struct ResidualBranch {
  std::unique_ptr<Norm> input_norm;
  std::unique_ptr<Norm> output_norm;  // may be null, and must be unless the scale is 1
  float scale = 1;
};

// Either block may be null.
std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, ResidualBranch feed_forward_branch,
                                           Blocks blocks);

}  // namespace estafet
