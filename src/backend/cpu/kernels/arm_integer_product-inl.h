#pragma once

#include <utility>

#include "backend/cpu/kernels/arm_matrix-inl.h"
#include "backend/cpu/kernels/integer_product-inl.h"

// A group's integer sums by USMMLA. They are exact, and the dot product's tile folds them, so the bits are the same.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// These take the codes unsigned, as they are stored.
struct MixedSigns {
  static constexpr int kCodeBias = 0;

  static HWY_INLINE Ints multiply_add(Ints row, Ints codes, Ints sums) {
    asm(".arch_extension i8mm\n usdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(codes.raw), "w"(row.raw));
    return sums;
  }
  static HWY_INLINE Floats multiply_matrices(Floats codes, Floats rows, Floats sums) {
    asm volatile(".arch_extension i8mm\n usmmla %0.4s, %1.16b, %2.16b"
                 : "+w"(sums.raw)
                 : "w"(codes.raw), "w"(rows.raw));
    return sums;
  }
};

// The arithmetic Dot, by matrices. A lone row would leave half of each idle, so it keeps the dot product.
template <class Dot>
struct ByMatrices : Dot {};

template <class Dot, int kRows>
  requires(kRows > 1)
struct IntegerTile<ByMatrices<Dot>, kRows> : IntegerTile<Dot, kRows> {
  using DotTile = IntegerTile<Dot, kRows>;

  MatrixSums<Dot, kRows, DotTile::kVectors> matrices;

  HWY_INLINE void start(const std::byte* header) {
    matrices.start([&](int row, int /*v*/)
                       HWY_ATTR { return broadcast_word(DotTile::word_at(header, kStartWord, row)); });
  }

  // Takes two words of the rows' block, from `first` on. codes(vector, 0 or 1) gives the bytes that they meet.
  template <class CodesAt>
  HWY_INLINE void add_words(const std::byte* block, int first, const CodesAt& codes) {
    matrices.add(DotTile::word_at(block, first, 0), DotTile::kRowBlockBytes,
                 [&](int v, int word) HWY_ATTR { return hn::BitCast(kFloats, codes(v, word)); });
  }

  HWY_INLINE void add_block(const std::byte* block, const std::byte* lines) {
#pragma unroll
    for (int first = 0; first < DotTile::kRowBlockBytes / kWordBytes; first += kOperandWords) {
      add_words(block, first, [&](int v, int word) HWY_ATTR {
        // Otherwise the compiler reads ahead, and runs out of registers.
        if (word == 0) lines = opaque(lines);
        const std::byte* line = lines + (first + word) / Dot::kPasses * kCodeLineBytes;
        return Dot::decode(load_ints(line + v * sizeof(Ints)), word % Dot::kPasses);
      });
    }
  }

  // Moves the sums to where the dot product has them.
  HWY_INLINE void sort_by_rows() {
#pragma unroll
    for (int v = 0; v < DotTile::kVectors; ++v) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        this->sums[row][v] = hn::BitCast(kInts, matrices.get(row, v));
        // Otherwise the compiler holds both forms at once, and runs out of registers.
        hide_from_optimizer(this->sums[row][v]);
      }
    }
  }

  template <typename... Arguments>
  HWY_INLINE void fold(Arguments&&... arguments) {
    sort_by_rows();
    DotTile::fold(std::forward<Arguments>(arguments)...);
  }
};

inline double run_integer_matrices_at_peak(int64_t rounds) {
  struct Bare : DotBytes<MixedSigns> {
    static HWY_INLINE Ints multiply_add(Ints rows, Ints codes, Ints sums) {
      return hn::BitCast(kInts, multiply_matrices(hn::BitCast(kFloats, codes), hn::BitCast(kFloats, rows),
                                                  hn::BitCast(kFloats, sums)));
    }
  };
  return kOperandWords * run_integers_at_peak<Bare>(rounds);
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
