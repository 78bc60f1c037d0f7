#pragma once

#include <memory>

#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

// residual += scale * output_norm(block(input_norm(residual)))
struct ResidualBranch {
  std::unique_ptr<Norm> input_norm;
  std::unique_ptr<Norm> output_norm;  // may be null, and must be unless the scale is 1
  float scale = 1;
};

std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, std::unique_ptr<Mixer> mixer,
                                           ResidualBranch feed_forward_branch,
                                           std::unique_ptr<FeedForward> feed_forward);

// With the usual norms, input_layernorm and post_attention_layernorm. `loader` is at the layer.
std::unique_ptr<Layer> load_pre_norm_layer(const Loader& loader, int hidden_size, const NormForm& norm,
                                           std::unique_ptr<Mixer> mixer, std::unique_ptr<FeedForward> feed_forward,
                                           float branch_scale = 1);

}  // namespace estafet
