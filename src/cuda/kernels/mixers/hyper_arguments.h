#pragma once

#include "backend/ngram_hash.h"
#include "cuda/kernels/arguments.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

inline constexpr KernelId kWeighStrands = kernel_id("weigh strands");
inline constexpr KernelId kCollapseStrands = kernel_id("collapse strands");
inline constexpr KernelId kInjectStrands = kernel_id("inject strands");
inline constexpr KernelId kGateByAgreement = kernel_id("gate by agreement");
inline constexpr KernelId kRepeatTokens = kernel_id("repeat tokens");
inline constexpr KernelId kHashNgrams = kernel_id("hash n-grams");

inline constexpr int kMostKernelStrands = 16;
inline constexpr int kWeighSharedBytes =
    kRowThreads / kWarpSize * kMostKernelStrands * kMostKernelStrands * sizeof(float);

// A warp for each row.
struct WeighStrandsArguments {
  Matrix logits;
  Global<const float> scales;
  Global<const float> biases;
  int64_t rows = 0;
  int32_t strands = 0;
  int32_t mixes = 0;
  int32_t rounds = 0;
  float epsilon = 0;
};

// To collapse or inject, a block for each kRowThreads of a strand's columns in each row. To gate, a block for each
// strand of each row.
struct StrandArguments {
  Matrix strands;
  Matrix single;   // as wide as one strand
  Matrix weights;  // a column for each strand; to gate, the queries
  Matrix mixing;   // may be null
  int32_t count = 0;
  int32_t size = 0;
};

// A thread for each row.
struct RepeatTokensArguments {
  Matrix output;
  Global<const int32_t> tokens;
  Global<const int32_t> last_samples;
  int64_t rows = 0;
  int32_t columns = 0;
  int32_t origin = 0;
};

// A block for each kRowThreads tokens of each head.
struct HashNgramsArguments {
  Matrix recent;
  Global<const NgramHash> heads;
  Global<int32_t> ids;
  int32_t ids_stride = 0;
  int32_t tokens = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
