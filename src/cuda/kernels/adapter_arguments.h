#pragma once

#include "cuda/kernels/product_arguments.h"

// A launch finds its adapters through the step's tiles, so one graph serves any mix of them.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kAdapterDown = kernel_id("adapter down");
inline constexpr KernelId kAdapterUp = kernel_id("adapter up");

inline constexpr int kAdapterThreads = 128;
inline constexpr int kAdapterWarps = kAdapterThreads / kWarpSize;
inline constexpr int kAdapterTileRows = 8;
// The bfloat16 terms that a lane reads at once.
inline constexpr int kAdapterRun = kCopyBytes / 2;

// As LowRankUpdate.
struct DeviceUpdate {
  Global<const uint16_t> up;  // rank x sums, so that neighbouring threads read neighbouring weights
  int32_t first = 0;
  int32_t sums = 0;
  int32_t first_rank = 0;  // among the ranks of all the linear's updates
  int32_t rank = 0;
};

// What one adapter does to one linear.
struct AdaptedLinear {
  Global<const uint16_t> down;  // of all updates, one after another. Each row is padded to whole runs
  Global<const DeviceUpdate> updates;
  int32_t count = 0;
  int32_t ranks = 0;
};

// At most kAdapterTileRows consecutive rows of one sequence.
struct AdapterTile {
  Global<const AdaptedLinear> linears;  // null for the base model
  int32_t first_row = 0;
  int32_t rows = 0;
};

// One rank's products with the rows of a tile.
struct alignas(kCopyBytes) ReducedRows {
  float values[kAdapterTileRows];
};

struct AdapterWork {
  Global<const AdapterTile> tiles;
  Global<ReducedRows> reduced;  // `most_ranks` for each tile
  int32_t linear = 0;
  int32_t most_ranks = 0;  // a multiple of kAdapterWarps
};

// A warp for each rank of each tile.
struct AdapterDownArguments {
  AdapterWork work;
  Matrix input;  // bfloat16, aligned for copies
  int64_t depth = 0;
};

// Adds the updates to a product's sums, and does the rest of what the product would have done with them. A block for
// each kAdapterThreads outputs of each tile.
struct AdapterUpArguments {
  AdapterWork work;
  Matrix sums;  // float32, with a column for each row of the weights
  Matrix output;
  GateForm gate;
  int64_t outputs = 0;
  Epilogue epilogue = Epilogue::kNone;
  int32_t accumulate = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
