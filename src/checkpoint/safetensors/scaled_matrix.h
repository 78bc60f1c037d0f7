#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/dtype.h"
#include "checkpoint/stored_weights.h"

namespace estafet {

inline constexpr int kFloat4GroupSize = 32;

// The part of a matrix that shares one scale.
struct ScaleBlock {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t matrix_rows = 0;  // where matrices are stacked, the blocks start afresh with each
};

// None unless the scales are one for the matrix, one a row, or a grid of blocks whose sides are powers of two.
// `shape` is of a matrix, or of a stack of matrices, whose scales are then stacked too.
std::optional<ScaleBlock> find_scale_block(std::span<const int64_t> shape, std::span<const int64_t> scale_shape);

// `scales` has a row for each row of blocks. Without a `scale_dtype` they are E8M0 exponents.
TensorSource make_float8_source(HashingReader& codes, HashingReader& scales, std::optional<DType> scale_dtype,
                                ScaleBlock block);
// `codes` has two E2M1 values in each byte, the first in its low half, and `scales` has one for each group of a row.
TensorSource make_float4_source(HashingReader& codes, HashingReader& scales, std::optional<DType> scale_dtype);

}  // namespace estafet
