#pragma once

#include <memory>

#include "backend/recurrent_ops.h"
#include "checkpoint/settings.h"
#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct DeltaNetSpec {
  int hidden_size = 0;
  int heads = 0;
  int key_heads = 0;  // it divides `heads`
  int key_size = 0;
  int value_size = 0;
  int taps = 0;       // of the convolution
  float epsilon = 0;  // of the output norm
  GateKind output_gate = GateKind::kSilu;
};

// From the keys that start with linear_.
DeltaNetSpec read_delta_net(const Settings& settings, int hidden_size, float epsilon);

// The gated delta net: the delta rule with a decay for each head. `loader` is at the block.
std::unique_ptr<Mixer> load_delta_net(const Loader& loader, const DeltaNetSpec& spec, int layer);

}  // namespace estafet
