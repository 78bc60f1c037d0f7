#pragma once

#include "cuda/kernels/arguments.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kLayerNorm = kernel_id("layer norm");
inline constexpr KernelId kChangeInPlace = kernel_id("change in place");

inline constexpr int kLayerNormSharedBytes = 2 * kNormSharedBytes;

// A block for each group of `norm.size` columns of each row.
struct LayerNormArguments {
  Matrix input;
  Matrix output;
  RowNorm norm;
  Global<const float> biases;  // may be null
  int64_t groups = 1;
};

// Each is the operation of that name in Backend, or Rotation's temperature.
enum class Change : int32_t { kSoftcap, kMultiply, kAddPositions, kTemperature };

inline constexpr int kChangedColumns = 16 * kRowThreads;

// A block for each kChangedColumns of each row.
struct ChangeArguments {
  Matrix values;
  Matrix operand;  // the factors, or the table of positions
  Global<const int32_t> positions;
  Global<const int32_t> token_of_row;  // null if the rows are all of the step's tokens
  Change change = Change::kSoftcap;
  int32_t columns = 0;
  int32_t table_rows = 0;
  float amount = 0;  // the cap, or the temperature's growth
  int32_t period = 1;
  int32_t offset = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
