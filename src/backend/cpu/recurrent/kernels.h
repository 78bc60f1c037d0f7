#pragma once

#include <array>

#include "backend/cpu/kernels/kernels.h"
#include "backend/recurrent_ops.h"

namespace estafet::cpu {

// Columns never mix, so one strip of a state stays in the first-level cache while a burst of tokens passes over it.
inline constexpr int kBurstTokens = 32;

// Some channels of one token.
struct ConvolutionTask {
  std::array<const float*, kMaxTaps> inputs{};  // for each tap
  int taps = 0;
  int channels = 0;
  const float* weights = nullptr;
  int64_t weight_stride = 0;    // from one tap to the next
  const float* bias = nullptr;  // may be null
  bool silu = false;
  float* output = nullptr;
};

// At most kBurstTokens tokens, and some strips of one head. The tensors have only their rows and columns.
struct Burst {
  RecurrenceInput input;
  Tensor output;
  float* strips = nullptr;
  DecayForm form;
  float log_rate = 0;
  const float* biases = nullptr;  // for input.steps
};

// Of the delta rule's workspace, for each token.
constexpr int delta_workspace_floats(int key_size) { return 4 * key_size + 2; }

struct RecurrentKernels {
  void (*convolve)(const ConvolutionTask& task);
  void (*delta_rule)(const Burst& burst, Tensor strengths, float* workspace);
  void (*scan)(const Burst& burst, float skip);
  void (*gate)(GateKind kind, const float* gates, int count, float* values);
};

RecurrentKernels recurrent_kernels(VectorWidth width);

}  // namespace estafet::cpu
