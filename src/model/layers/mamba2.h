#pragma once

#include <memory>

#include "backend/recurrent_ops.h"
#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct Mamba2Spec {
  int hidden_size = 0;
  int heads = 0;
  int groups = 0;  // of heads, which share B, C and a norm
  int head_size = 0;
  int state_size = 0;
  int taps = 0;       // of the convolution
  float epsilon = 0;  // of the output norm
  bool convolution_bias = false;
  bool projection_bias = false;
  DecayForm decay;
};

// `loader` is at the block.
std::unique_ptr<Mixer> load_mamba2(const Loader& loader, const Mamba2Spec& spec, int layer);

}  // namespace estafet
