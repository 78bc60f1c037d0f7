#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/safetensors/stored_matrix.h"

namespace estafet {

// The part of a matrix that shares one scale.
struct ScaleBlock {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t matrix_rows = 0;  // where matrices are stacked, the blocks start afresh with each
};

// None unless the scales are one for the matrix, one a row, or a grid of blocks whose sides are powers of two. With
// `even_groups`, a row's scales may share it evenly in groups of any size. `shape` is of a matrix, or of a stack of
// matrices, whose scales are then stacked too or one for all.
std::optional<ScaleBlock> find_scale_block(std::span<const int64_t> shape, std::span<const int64_t> scale_shape,
                                           bool even_groups);

// What all the formats of safetensors come down to: codes, and a grid of scales.
struct ScaledMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  CodeKind kind = CodeKind::kSigned;
  int bits = 8;
  FieldReader codes;

  ScaleBlock block;
  StoredMatrix scales;  // a row for each row of blocks
  FactorType scale_type = FactorType::kFloat32;
  FieldReader zero_points;  // for kZeroPoint: one beside each scale
  // With an activation order, the block of each column, in place of block.columns.
  std::vector<int64_t> column_blocks;
  // Second factors, if there are any. They share the rows evenly.
  std::vector<float> units;
};

TensorSource make_scaled_source(const ScaledMatrix& matrix);

// Element `index` of raw bytes.
float factor_at(const uint8_t* bytes, FactorType type, int64_t index);

}  // namespace estafet
