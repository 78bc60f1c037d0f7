#pragma once

#include "model/layers/layer.h"

namespace estafet {

struct ShortConvolutionSpec {
  int hidden_size = 0;
  int heads = 0;  // the equal groups of channels that ranks divide; they do not change the result
  int taps = 0;
  bool bias = false;
};

// out_proj(C * convolution(B * x)), where in_proj gives B, C and x.
Plan<Mixer> plan_short_convolution(const ShortConvolutionSpec& spec);

}  // namespace estafet
