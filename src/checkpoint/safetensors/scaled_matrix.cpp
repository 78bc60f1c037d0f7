#include "checkpoint/safetensors/scaled_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/types.h"

namespace estafet {
namespace {

constexpr int64_t kFloat8GroupSize = 32;

// 0 if none fits.
int64_t block_side(int64_t size, int64_t blocks) {
  if (blocks <= 1) return blocks * size;
  const auto side = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(size, blocks))));
  return ceil_div(size, side) == blocks ? side : 0;
}

int64_t block_row_of(int64_t row, ScaleBlock block) {
  return row / block.matrix_rows * ceil_div(block.matrix_rows, block.rows) + row % block.matrix_rows / block.rows;
}

float scale_at(const uint8_t* scales, std::optional<DType> dtype, int64_t index) {
  constexpr int kExponentBias = 127;
  if (!dtype) return std::ldexp(1.0F, scales[index] - kExponentBias);
  uint32_t bits = 0;
  std::memcpy(&bits, scales + index * size_of(*dtype), size_of(*dtype));
  if (dtype == DType::kFloat32) return std::bit_cast<float>(bits);
  const auto half = static_cast<uint16_t>(bits);
  return dtype == DType::kBFloat16 ? bfloat16_to_float(half) : float16_to_float(half);
}

}  // namespace

std::optional<ScaleBlock> find_scale_block(std::span<const int64_t> shape, std::span<const int64_t> scale_shape) {
  if (shape.size() == 3) {
    if (scale_shape.empty() || scale_shape[0] != shape[0]) return {};
    return find_scale_block(shape.subspan(1), scale_shape.subspan(1));
  }
  const int64_t rows = shape[0];
  if (scale_shape.size() > 2) return {};
  const ScaleBlock block{block_side(rows, scale_shape.empty() ? 1 : scale_shape[0]),
                         block_side(shape[1], scale_shape.size() < 2 ? 1 : scale_shape[1]), rows};
  if (block.rows == 0 || block.columns == 0) return {};
  // A list of scales does not say along which side it runs, unless it has one for each row.
  if (scale_shape.size() == 1 && block.rows != 1 && block.rows != rows) return {};
  return block;
}

TensorSource make_float8_source(HashingReader& codes, HashingReader& scales, std::optional<DType> scale_dtype,
                                ScaleBlock block) {
  const int64_t columns = codes.row_bytes();
  const int64_t group_size = std::gcd(kFloat8GroupSize, std::gcd(columns, block.columns));
  const auto read = [=, &codes, &scales](int64_t first, int64_t count, const QuantizedRows& rows) {
    uint8_t* bytes = rows.codes;
    float* output = rows.scales;
    codes.read_rows(first, count, bytes);
    const int64_t first_block = block_row_of(first, block);
    const int64_t blocks = count == 0 ? 0 : block_row_of(first + count - 1, block) + 1 - first_block;
    std::vector<uint8_t> stored(blocks * scales.row_bytes());
    scales.read_rows(first_block, blocks, stored.data());
    for (int64_t row = first; row < first + count; ++row) {
      const uint8_t* row_scales = &stored[(block_row_of(row, block) - first_block) * scales.row_bytes()];
      for (int64_t index = 0, column = 0; column < columns; ++index, column += block.columns) {
        const int64_t groups = std::min(block.columns, columns - column) / group_size;
        output = std::fill_n(output, groups, scale_at(row_scales, scale_dtype, index));
      }
    }
  };
  return make_quantized_source(codes.rows(), columns, {{CodeKind::kFloat8, 8, static_cast<int>(group_size)}, read});
}

TensorSource make_float4_source(HashingReader& codes, HashingReader& scales, std::optional<DType> scale_dtype) {
  const int64_t columns = 2 * codes.row_bytes();
  const auto read = [=, &codes, &scales](int64_t first, int64_t count, const QuantizedRows& rows) {
    uint8_t* bytes = rows.codes;
    float* output = rows.scales;
    std::vector<uint8_t> stored(count * codes.row_bytes());
    codes.read_rows(first, count, stored.data());
    for (const uint8_t pair : stored) {
      *bytes++ = kDoubledFloat4[pair & 0xfU];
      *bytes++ = kDoubledFloat4[pair >> 4U];
    }
    stored.resize(count * scales.row_bytes());
    scales.read_rows(first, count, stored.data());
    for (int64_t group = 0; group < count * columns / kFloat4GroupSize; ++group) {
      output[group] = scale_at(stored.data(), scale_dtype, group) / 2;
    }
  };
  return make_quantized_source(codes.rows(), columns, {{CodeKind::kSigned, 5, kFloat4GroupSize}, read});
}

}  // namespace estafet
