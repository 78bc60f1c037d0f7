#include "checkpoint/safetensors/scaled_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "base/types.h"
#include "checkpoint/stored_weights.h"

namespace estafet {
namespace {

// 0 if none fits.
int64_t block_side(int64_t size, int64_t blocks) {
  if (blocks <= 1) return blocks * size;
  const auto side = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(size, blocks))));
  return ceil_div(size, side) == blocks ? side : 0;
}

int64_t block_row_of(int64_t row, ScaleBlock block) {
  return row / block.matrix_rows * ceil_div(block.matrix_rows, block.rows) + row % block.matrix_rows / block.rows;
}

// How the columns fall into groups of one size, none of which lies in two blocks.
struct ColumnGroups {
  int64_t size = 0;
  std::vector<int64_t> blocks;                        // of each group
  std::shared_ptr<const std::vector<int32_t>> order;  // null for the plain one
};

ColumnGroups group_columns(const ScaledMatrix& matrix) {
  ColumnGroups groups{.size = matrix.columns};
  std::vector<int64_t> sorted = matrix.column_blocks;
  if (!std::ranges::is_sorted(sorted)) {
    std::vector<int32_t> order(matrix.columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t column) { return matrix.column_blocks[column]; });
    groups.order = std::make_shared<const std::vector<int32_t>>(std::move(order));
    std::ranges::sort(sorted);
  }
  if (sorted.empty()) groups.size = std::gcd(groups.size, matrix.block.columns);
  for (int64_t place = 1; place < std::ssize(sorted); ++place) {
    if (sorted[place] != sorted[place - 1]) groups.size = std::gcd(groups.size, place);
  }
  if (groups.size % kQuantizedColumnMultiple == 16) groups.size = 16;
  groups.blocks.reserve(matrix.columns / groups.size);
  for (int64_t place = 0; place < matrix.columns; place += groups.size) {
    groups.blocks.push_back(sorted.empty() ? place / matrix.block.columns : sorted[place]);
  }
  return groups;
}

void read_scaled_codes(const ScaledMatrix& matrix, const std::vector<int32_t>* order, int64_t first, int64_t count,
                       uint8_t* codes) {
  matrix.codes(first, count, codes);
  if (order == nullptr) return;
  std::vector<uint8_t> plain(matrix.columns);
  for (int64_t row = 0; row < count; ++row) {
    std::copy_n(codes, matrix.columns, plain.begin());
    codes = std::ranges::transform(*order, codes, [&](int32_t column) { return plain[column]; }).out;
  }
}

void read_scaled_factors(const ScaledMatrix& matrix, std::span<const int64_t> blocks, int64_t first, int64_t count,
                         QuantizedRows rows) {
  const int64_t first_block = block_row_of(first, matrix.block);
  const int64_t block_rows = block_row_of(first + count - 1, matrix.block) + 1 - first_block;
  const std::vector<uint8_t> scales = matrix.scales.read(first_block, block_rows);
  std::vector<uint8_t> zero_points(matrix.zero_points ? block_rows * matrix.scales.columns : 0);
  if (matrix.zero_points) matrix.zero_points(first_block, block_rows, zero_points.data());
  for (int64_t row = first; row < first + count; ++row) {
    const int64_t start = (block_row_of(row, matrix.block) - first_block) * matrix.scales.columns;
    for (const int64_t block : blocks) {
      *rows.scales++ = factor_at(scales.data(), matrix.scale_type, start + block);
      if (matrix.zero_points) *rows.offsets++ = zero_points[start + block];
    }
    if (!matrix.units.empty()) *rows.scale_units++ = matrix.units[row / (matrix.rows / std::ssize(matrix.units))];
  }
}

}  // namespace

std::optional<ScaleBlock> find_scale_block(std::span<const int64_t> shape, std::span<const int64_t> scale_shape,
                                           bool even_groups) {
  if (shape.size() == 3) {
    const int64_t rows = shape[0] * shape[1];
    if (std::ranges::count(scale_shape, 1) == std::ssize(scale_shape)) return ScaleBlock{rows, shape[2], rows};
    if (scale_shape[0] != shape[0]) return {};
    return find_scale_block(shape.subspan(1), scale_shape.subspan(1), even_groups);
  }
  // ModelOpt keeps the sides of the blocks as dimensions of 1.
  if (scale_shape.size() == 4 && scale_shape[1] == 1 && scale_shape[3] == 1) {
    return find_scale_block(shape, std::array{scale_shape[0], scale_shape[2]}, even_groups);
  }
  const int64_t rows = shape[0];
  if (scale_shape.size() > 2) return {};
  const int64_t across = scale_shape.size() < 2 ? 1 : scale_shape[1];
  ScaleBlock block{block_side(rows, scale_shape.empty() ? 1 : scale_shape[0]), block_side(shape[1], across), rows};
  if (even_groups && block.rows == 1 && across > 0 && shape[1] % across == 0) block.columns = shape[1] / across;
  if (block.rows == 0 || block.columns == 0) return {};
  // A list of scales does not say along which side it runs, unless it has one for each row.
  if (scale_shape.size() == 1 && block.rows != 1 && block.rows != rows) return {};
  return block;
}

TensorSource make_scaled_source(const ScaledMatrix& matrix) {
  const ColumnGroups groups = group_columns(matrix);
  const QuantizedForm form{matrix.kind, matrix.bits, static_cast<int>(groups.size), matrix.scale_type,
                           matrix.units.empty() ? 0 : static_cast<int>(matrix.columns)};
  // Shared, because every view of a source copies its reader.
  const auto read = [shared = std::make_shared<const std::pair<ScaledMatrix, ColumnGroups>>(matrix, groups)](
                        int64_t first, int64_t count, const QuantizedRows& rows) {
    if (count == 0) return;
    read_scaled_codes(shared->first, shared->second.order.get(), first, count, rows.codes);
    read_scaled_factors(shared->first, shared->second.blocks, first, count, rows);
  };
  return make_quantized_source(matrix.rows, matrix.columns, {form, read, groups.order});
}

float factor_at(const uint8_t* bytes, FactorType type, int64_t index) {
  const int size = bits_of(type) / 8;
  uint32_t bits = bytes[index * size];
  if (size == 2) std::memcpy(&bits, bytes + index * size, 2);
  if (size == 4) std::memcpy(&bits, bytes + index * size, 4);
  return decode_factor(bits, type);
}

}  // namespace estafet
