#pragma once

#include <optional>

#include "backend/recurrent_ops.h"
#include "model/layers/layer.h"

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
  // The input projections are stored as two, in_proj_qkvz and in_proj_ba, with all rows of each key head together.
  bool by_key_head = false;
};

// The gated delta net: the delta rule with a decay for each head.
Plan<Mixer> plan_delta_net(const DeltaNetSpec& spec);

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
