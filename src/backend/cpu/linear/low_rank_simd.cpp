#include "backend/cpu/linear/low_rank.h"

#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/linear/low_rank_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {
namespace {

constexpr int kLineVectors = kPanelColumns / kLanes;
// The rows whose two chains fit the registers together.
constexpr int kLowRankRows = kLanes == 16 ? 6 : kRegisters * 3 / 8 / kLineVectors;
// An adapter's matrices lie in the order of their use, so this runs on into the next one.
constexpr int kFetchAhead = 2048;

template <class Arithmetic>
constexpr int kTermPairBytes = 2 * kLineBytes / Arithmetic::kPasses;

// One panel, and kRows rows from `first_row` on.
template <class Arithmetic, int kRows>
HWY_INLINE void multiply_panel(const LowRankProduct& product, const std::byte* line, int first_row, int column) {
  Floats sums[2][kRows][kLineVectors];
#pragma unroll
  for (int i = 0; i < 2 * kRows * kLineVectors; ++i) {
    sums[i % 2][i / 2 % kRows][i / 2 / kRows] = hn::Zero(kFloats);
  }
  const float* input = product.input + first_row * product.input_stride;
  for (int term = 0; term < product.terms; term += 2, line += kTermPairBytes<Arithmetic>) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const std::byte* words = line + odd / Arithmetic::kPasses * kLineBytes;
      if (odd % Arithmetic::kPasses == 0) __builtin_prefetch(words + kFetchAhead, 0, 3);
#pragma unroll
      for (int v = 0; v < kLineVectors; ++v) {
        const Floats weights = Arithmetic::decode(load_words(words + v * kLanes * kWordBytes), odd);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Floats value = hn::Set(kFloats, input[row * product.input_stride + term + odd]);
          sums[odd][row][v] = Arithmetic::multiply_add(value, weights, sums[odd][row][v]);
        }
      }
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    float* output = product.output + (first_row + row) * product.output_stride + column;
#pragma unroll
    for (int v = 0; v < kLineVectors; ++v) {
      const int available = product.columns - column - v * kLanes;
      if (available > 0) store_up_to(hn::Add(sums[0][row][v], sums[1][row][v]), output + v * kLanes, available);
    }
  }
}

template <class Arithmetic, int kRows>
HWY_INLINE void multiply_rows(const LowRankProduct& product, const std::byte* panel, int row, int column) {
  for (; row + kRows <= product.rows; row += kRows) multiply_panel<Arithmetic, kRows>(product, panel, row, column);
  if constexpr (kRows > 1) multiply_rows<Arithmetic, (kRows + 1) / 2>(product, panel, row, column);
}

template <class Arithmetic>
void multiply_low_rank(const LowRankProduct& source) {
  const LowRankProduct product = source;  // a copy, which the stores cannot alias
  const std::byte* panel = product.panels;
  for (int column = 0; column < product.columns; column += kPanelColumns) {
    multiply_rows<Arithmetic, kLowRankRows>(product, panel, 0, column);
    panel += int64_t{product.terms} / 2 * kTermPairBytes<Arithmetic>;
  }
}

}  // namespace

LowRankKernel low_rank_kernel(DType dtype) {
  return dtype == DType::kFloat32 ? &multiply_low_rank<Float32Arithmetic> : &multiply_low_rank<WideningArithmetic>;
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

LowRankKernel low_rank_kernel(VectorWidth width, DType dtype) {
  return ESTAFET_FOR_WIDTH(width, low_rank_kernel)(dtype);
}

}  // namespace estafet::cpu
#endif
