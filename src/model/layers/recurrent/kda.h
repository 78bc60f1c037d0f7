#pragma once

#include <optional>

#include "model/layers/layer.h"

namespace estafet {

struct KdaSpec {
  int hidden_size = 0;
  int heads = 0;
  int head_size = 0;  // at most kMaxHeadSize
  int taps = 0;       // of the convolutions; at most kMaxTaps
  float epsilon = 0;  // of the output norm
  // With it, the logarithm of a decay is this times a sigmoid, in place of a negative softplus.
  std::optional<float> lowest_log_decay;
  bool flat_rates = false;  // A_log is a vector, and not of shape [1, 1, heads, 1]
};

// Kimi delta attention: the delta rule with a decay for each key channel.
Plan<Mixer> plan_kda(const KdaSpec& spec);

}  // namespace estafet
