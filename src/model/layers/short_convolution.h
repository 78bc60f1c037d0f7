#pragma once

#include <memory>

#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct ShortConvolutionSpec {
  int hidden_size = 0;
  int heads = 0;  // the equal groups of channels that ranks divide; they do not change the result
  int taps = 0;
  bool bias = false;
};

// out_proj(C * convolution(B * x)), where in_proj gives B, C and x. `loader` is at the block.
std::unique_ptr<Mixer> load_short_convolution(const Loader& loader, const ShortConvolutionSpec& spec, int layer);

}  // namespace estafet
