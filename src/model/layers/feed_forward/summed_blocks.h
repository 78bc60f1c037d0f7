#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// output_norm(block(input_norm(x)))
struct NormedBlock {
  std::unique_ptr<Norm> input_norm;
  std::unique_ptr<FeedForward> block;
  std::unique_ptr<Norm> output_norm;
};

// The sum of both. Its own input has no norm, and is not its output.
std::unique_ptr<FeedForward> make_summed_blocks(NormedBlock first, NormedBlock second);

}  // namespace estafet
