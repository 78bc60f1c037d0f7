#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/quantized_kernels.h"
#include "base/dtype.h"

namespace estafet::cpu {

// Some rows times a thin matrix, whose panels follow one another without padding to blocks. An output is a chain
// through the even terms plus one through the odd terms, so that even a single row keeps the multipliers busy.
struct LowRankProduct {
  const float* input = nullptr;
  int64_t input_stride = 0;
  int rows = 0;
  const std::byte* panels = nullptr;
  int terms = 0;  // even
  float* output = nullptr;
  int64_t output_stride = 0;
  int columns = 0;
};

using LowRankKernel = void (*)(const LowRankProduct&);

// For panels of bfloat16 or float32.
LowRankKernel low_rank_kernel(VectorWidth width, DType dtype);

}  // namespace estafet::cpu
