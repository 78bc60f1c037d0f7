#pragma once

#include <utility>

#include "backend/cpu/kernels/arm_matrix-inl.h"
#include "backend/cpu/kernels/product-inl.h"

// Products with bfloat16 panels, by BFMMLA.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

inline constexpr int kMatrixRows = 6;

// Rows are rounded to bfloat16. The instruction adds two products to each other and then to the sum, and rounds to odd.
// A lone row takes it too, so that there is one arithmetic.
struct BFloat16Matrices {
  static constexpr int kRowTermBytes = 2;

  static HWY_INLINE void store_terms(Floats terms, std::byte* row) {
    uint16x4_t halves;
    asm(".arch_extension bf16\n bfcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(terms.raw));
    vst1_u16(reinterpret_cast<uint16_t*>(row), halves);
  }
  static HWY_INLINE Floats multiply_matrices(Floats columns, Floats rows, Floats sums) {
    asm volatile(".arch_extension bf16\n bfmmla %0.4s, %1.8h, %2.8h"
                 : "+w"(sums.raw)
                 : "w"(columns.raw), "w"(rows.raw));
    return sums;
  }
  // For run_at_peak(), which counts half of its work.
  static HWY_INLINE Floats multiply_add(Floats rows, Floats columns, Floats sums) {
    return multiply_matrices(columns, rows, sums);
  }
};

template <int kRows>
void multiply_by_matrices(const TileProduct& source) {
  constexpr int kPanels = kRows <= 2 ? 2 : 1;
  constexpr int kVectors = kPanels * kPanelVectors;
  constexpr int kRowBlockBytes = kBlockTerms * BFloat16Matrices::kRowTermBytes;
  const TileProduct product = source;  // a copy, which the stores cannot alias
  const int64_t line_stride = product.columns.line_stride;

#pragma nounroll
  for (int panel = 0; panel < 2; panel += kPanels) {
    float* memory = product.sums + panel * kPanelColumns;
    const std::byte* const panels[] = {source.columns.panels[panel], source.columns.panels[1]};
    const std::byte* const fetched[] = {source.prefetch.panels[panel], source.prefetch.panels[1]};
    MatrixSums<BFloat16Matrices, kRows, kVectors> sums;
    if (product.resume) {
      sums.start([&](int row, int v)
                     HWY_ATTR { return hn::LoadU(kFloats, memory + row * product.sums_stride + v * kLanes); });
    } else {
      sums.start([](int /*row*/, int /*v*/) HWY_ATTR { return hn::Zero(kFloats); });
    }
    for (int block = 0; block < product.blocks; ++block) {
      const std::byte* rows = product.rows + block * kRows * kRowBlockBytes;
      int64_t ahead = product.prefetch.offset_of(block);
      int64_t offset = product.columns.offset_of(block);
#pragma nounroll
      for (int64_t line = 0; line < block_bytes(DType::kBFloat16); line += kOperandWords * kLineBytes) {
#pragma unroll
        for (int word = 0; word < kOperandWords; ++word) {
          if (line + word * kLineBytes >= product.prefetch_bytes) break;
#pragma unroll
          for (int i = 0; i < kPanels; ++i) __builtin_prefetch(fetched[i] + ahead, 0, 2);
          ahead += product.prefetch.line_stride;
        }
        sums.add(rows, kRowBlockBytes, [&](int v, int word) HWY_ATTR {
          const std::byte* words = panels[v / kPanelVectors] + offset + word * line_stride;
          return load_words(words + v % kPanelVectors * sizeof(Floats));
        });
        offset += kOperandWords * line_stride;
        rows += kOperandWords * kWordBytes;
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(sums.get(row, v), kFloats, memory + row * product.sums_stride + v * kLanes);
      }
    }
  }
}

template <int... kIndices>
ProductKernels matrix_products(std::integer_sequence<int, kIndices...> /*rows*/) {
  return {.panel_dtype = DType::kBFloat16,
          .row_block_bytes = kBlockTerms * BFloat16Matrices::kRowTermBytes,
          .max_rows = sizeof...(kIndices),
          .multiply = {nullptr, &multiply_by_matrices<kIndices + 1>...},
          .pack_row = &pack_row<BFloat16Matrices>,
          .fold_softmax = &fold_softmax<BFloat16Matrices>,
          .run_at_peak = [](int64_t rounds) { return kOperandWords * run_at_peak<BFloat16Matrices>(rounds); }};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
