#pragma once

#include <array>

#include "cuda/kernels/arguments.h"
#include "cuda/kernels/state_run.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kConvolve = kernel_id("convolve");
inline constexpr KernelId kGateValues = kernel_id("gate values");
inline constexpr KernelId kRecur = kernel_id("recur");  // one for each of kRecurrenceTiles

inline constexpr int kConvolvedRows = 8;

// For each kRowThreads channels, a block for each run, and then perhaps one for each kConvolvedRows rows.
struct ConvolveArguments {
  Matrix input;
  Matrix output;
  CellGrid cells;
  Global<const StateRun> runs;
  Global<const TokenPlace> places;
  Global<const float> weights;
  Global<const float> biases;  // may be null
  int32_t run_count = 0;
  int32_t rows = 0;
  int32_t channels = 0;
  int32_t head_size = 0;
  int32_t taps = 0;
  int32_t dilation = 1;
  int32_t history = 0;
  int32_t silu = 0;
};

// A block for each kRowThreads columns of each row.
struct GateValuesArguments {
  Matrix gates;
  Matrix values;
  int64_t columns = 0;
  int32_t by_gate = 0;
  int32_t by_sigmoid = 0;
};

// A block's share of a recurrence is one strip of a head's state. Smaller keys are padded to `key_size`.
struct RecurrenceTile {
  int key_size = 0;

  static constexpr int kColumns = 32;
  static constexpr int kBurst = 16;  // tokens that are prepared together

  // The padding puts the four tokens that a warp prepares in different banks.
  constexpr int token_floats() const { return 3 * key_size + kColumns + 8; }
  constexpr int shared_bytes() const { return kBurst * token_floats() * static_cast<int>(sizeof(float)); }
};

inline constexpr std::array<RecurrenceTile, 3> kRecurrenceTiles{{{32}, {128}, {256}}};

struct RecurArguments {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix steps;
  Matrix strengths;  // of the delta rule
  Matrix output;
  CellGrid cells;
  Global<const StateRun> runs;
  Global<const float> log_rates;
  Global<const float> biases;
  Global<const float> skips;  // of Mamba2's scan, and null for the delta rule
  int32_t run_count = 0;
  int32_t heads = 0;
  int32_t heads_per_key = 1;
  int32_t key_size = 0;
  int32_t value_size = 0;
  int32_t steps_per_head = 1;
  // As DecayForm.
  float least_step = 0;
  float most_step = 0;
  float lowest_log = 0;
  int32_t has_lowest_log = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
