#pragma once

#include "cuda/kernels/arguments.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kPickRows = kernel_id("pick rows");

// A block for each row, which it takes from the rank that holds the row's id.
struct PickRowsArguments {
  Matrix gathered;  // the first rank's rows
  Matrix output;
  Global<const int32_t> ids;  // one below zero stands for one of `last_samples`
  Global<const int32_t> last_samples;
  Global<const int32_t> id_ends;  // by rank
  int64_t rank_bytes = 0;         // from one rank's rows to the next's
  int32_t ranks = 0;
  int32_t columns = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
