#pragma once

#include <string>

#include "backend/recurrent_ops.h"
#include "model/layers/layer.h"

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

// A state-space layer with a decay for each head.
Plan<Mixer> plan_mamba2(const Mamba2Spec& spec, const std::string& name = "mamba");

}  // namespace estafet
