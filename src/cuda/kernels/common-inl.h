#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "base/types.h"
#include "cuda/kernels/arguments.h"
#include "cuda/kernels/primitives.h"

namespace estafet::cuda {

inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = 1.44269504088896340736F;

// std::min and std::max take references, and device code cannot refer to a host constant, so these take values. For the
// same reason the kernels write int{kConstant}, which makes a copy.
template <typename T>
ESTAFET_DEVICE T lesser(T left, T right) {
  return right < left ? right : left;
}

template <typename T>
ESTAFET_DEVICE T greater(T left, T right) {
  return left < right ? right : left;
}

ESTAFET_DEVICE int lane_index() { return thread_index() % kWarpSize; }
ESTAFET_DEVICE int warp_index() { return thread_index() / kWarpSize; }

ESTAFET_DEVICE float exchange_lanes(float value, int mask) {
  return std::bit_cast<float>(exchange_lanes(std::bit_cast<uint32_t>(value), mask));
}

ESTAFET_DEVICE uint64_t exchange_lanes(uint64_t value, int mask) {
  const uint64_t low = exchange_lanes(static_cast<uint32_t>(value), mask);
  return low | uint64_t{exchange_lanes(static_cast<uint32_t>(value >> 32U), mask)} << 32U;
}

// Over each run of kLanes lanes, in a fixed tree. All of them get the same bits.
template <int kLanes, typename T>
ESTAFET_DEVICE T sum_of_lanes(T value) {
  ESTAFET_UNROLL
  for (int mask = 1; mask < kLanes; mask *= 2) value += exchange_lanes(value, mask);
  return value;
}

template <int kLanes, typename T>
ESTAFET_DEVICE T largest_of_lanes(T value) {
  ESTAFET_UNROLL
  for (int mask = 1; mask < kLanes; mask *= 2) value = greater(value, exchange_lanes(value, mask));
  return value;
}

ESTAFET_DEVICE uint16_t to_bfloat16(float value) { return static_cast<uint16_t>(pack_bfloat16(value, 0)); }
ESTAFET_DEVICE float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

ESTAFET_DEVICE float load(const Matrix& matrix, int64_t row, int column) {
  const int64_t index = row * matrix.stride + column;
  return matrix.is_bfloat16 ? from_bfloat16(matrix.data.as<uint16_t>()[index]) : matrix.data.as<float>()[index];
}

ESTAFET_DEVICE void store(const Matrix& matrix, int64_t row, int column, float value) {
  const int64_t index = row * matrix.stride + column;
  if (matrix.is_bfloat16) {
    matrix.data.as<uint16_t>()[index] = to_bfloat16(value);
  } else {
    matrix.data.as<float>()[index] = value;
  }
}

ESTAFET_DEVICE float sigmoid(float value) { return reciprocal(1 + power_of_two(-kLog2E * value)); }

ESTAFET_DEVICE float smooth_ramp(const GateForm& form, float value) {
  constexpr float kRootOfHalf = 0.70710678118654752440F;
  if (form.normal) return 0.5F * value * (1 + erff(value * kRootOfHalf));
  return value * sigmoid(value * fmaf(form.cubic * value, value, form.slope));
}

// The sums are rounded to bfloat16 first, because that is how the library's product hands them over.
ESTAFET_DEVICE float apply_gate(const GateForm& form, uint16_t gate_sum, uint16_t up_sum) {
  const float gate = lesser(from_bfloat16(gate_sum), form.limit);
  const float up = greater(lesser(from_bfloat16(up_sum), form.limit), -form.limit);
  return smooth_ramp(form, gate) * (up + form.up_offset);
}

ESTAFET_DEVICE float inverse_rms(float sum_of_squares, const RowNorm& norm) {
  return 1 / sqrtf(sum_of_squares / static_cast<float>(norm.size) + norm.epsilon);
}

// Calls use(column, read(column)) for this thread's share of a row, with kRowThreads threads in the block. It reads a
// batch first, since the compiler cannot move a load past a store and each would wait for memory alone.
template <typename Read, typename Use>
ESTAFET_DEVICE void for_each_column(int columns, const Read& read, const Use& use) {
  constexpr int kBatch = 16;
  for (int first = thread_index(); first < columns; first += kBatch * kRowThreads) {
    float values[kBatch];
    ESTAFET_UNROLL
    for (int i = 0; i < kBatch; ++i) values[i] = first + i * kRowThreads < columns ? read(first + i * kRowThreads) : 0;
    ESTAFET_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kRowThreads < columns) use(first + i * kRowThreads, values[i]);
    }
  }
}

// Over kRowThreads threads, in a fixed order. It uses kNormSharedBytes of `shared`.
ESTAFET_DEVICE float sum_of_block(float value, std::byte* shared) {
  auto* warp_sums = reinterpret_cast<float*>(shared);
  value = sum_of_lanes<kWarpSize>(value);
  if (lane_index() == 0) warp_sums[warp_index()] = value;
  sync_block();
  value = 0;
  for (int warp = 0; warp < kRowThreads / kWarpSize; ++warp) value += warp_sums[warp];
  return value;
}

// A whole block makes it. Every kernel that normalises a row does so here, and so in one order.
class NormedRow {
 public:
  ESTAFET_DEVICE NormedRow(Global<const float> row, const RowNorm& norm, std::byte* shared)
      : row_(row), gains_(norm.gains) {
    float squares = 0;
    for_each_column(
        norm.size, [&](int column) { return row[column]; },
        [&](int /*column*/, float value) { squares = fmaf(value, value, squares); });
    factor_ = inverse_rms(sum_of_block(squares, shared), norm);
  }

  ESTAFET_DEVICE float operator()(int column) const { return row_[column] * factor_ * gains_[column]; }

 private:
  Global<const float> row_;
  Global<const float> gains_;
  float factor_;
};

ESTAFET_DEVICE Global<std::byte> cell_of(const CellGrid& grid, Global<const int32_t> table, int row, int head) {
  return grid.base + table[row / grid.rows_per_page] * grid.page_stride + row % grid.rows_per_page * grid.row_stride +
         head * grid.head_stride;
}

}  // namespace estafet::cuda
