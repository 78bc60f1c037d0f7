#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/arithmetic-inl.h"

// What Arm's matrix instructions have in common. One operand holds two columns and the other two rows, with two words
// of terms for each. The result holds the first column's two sums, then the second's. Panels and packed rows keep the
// format that they have on every instruction set, so the operands are put together in registers.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

inline constexpr int kOperandWords = 2;

// The sums of kRows rows and kVectors vectors of columns, as bits. An odd last row has a partner whose sums are unused.
// Every loop over them is unrolled, so they stay in registers.
template <class Instruction, int kRows, int kVectors>
class MatrixSums {
 public:
  // first(row, vector) gives the sums to start from.
  template <class First>
  HWY_INLINE void start(const First& first) {
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Floats even = first(2 * pair, v);
        const Floats odd = is_whole(pair) ? first(2 * pair + 1, v) : even;
        sums_[pair][v][0] = hn::InterleaveLower(kFloats, even, odd);
        sums_[pair][v][1] = hn::InterleaveUpper(kFloats, even, odd);
      }
    }
  }

  // Takes two words of each row, from `terms` on. columns(vector, word) gives the words that they meet.
  template <class Columns>
  HWY_INLINE void add(const std::byte* terms, int row_bytes, const Columns& columns) {
    Floats rows[kPairs];
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const std::byte* even = terms + 2 * pair * row_bytes;
      rows[pair] = is_whole(pair) ? hn::Combine(kFloats, load_half(even + row_bytes), load_half(even))
                                  : hn::ZeroExtendVector(kFloats, load_half(even));
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Floats first = columns(v, 0);
      const Floats second = columns(v, 1);
      const Floats operands[] = {hn::InterleaveLower(kFloats, first, second),
                                 hn::InterleaveUpper(kFloats, first, second)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int pair = 0; pair < kPairs; ++pair) {
          sums_[pair][v][half] = Instruction::multiply_matrices(operands[half], rows[pair], sums_[pair][v][half]);
        }
      }
    }
  }

  HWY_INLINE Floats get(int row, int vector) const {
    const auto& [lower, upper] = sums_[row / 2][vector];
    return row % 2 == 0 ? hn::ConcatEven(kFloats, upper, lower) : hn::ConcatOdd(kFloats, upper, lower);
  }

 private:
  static constexpr int kPairs = (kRows + 1) / 2;

  static constexpr bool is_whole(int pair) { return 2 * pair + 1 < kRows; }

  static HWY_INLINE auto load_half(const std::byte* words) {
    return hn::LoadU(hn::Half<FloatTag>(), reinterpret_cast<const float*>(words));
  }

  Floats sums_[kPairs][kVectors][2];
};

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
