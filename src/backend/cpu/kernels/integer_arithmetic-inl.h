// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_INTEGER_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_INTEGER_ARITHMETIC_INL_H
#undef ESTAFET_CPU_INTEGER_ARITHMETIC_INL_H
#else
#define ESTAFET_CPU_INTEGER_ARITHMETIC_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/arithmetic-inl.h"

// The ways to multiply a packed row by a code line. All are exact, so all give the same sums. A line takes kPasses
// passes. In each, a vector of the line goes through decode(), and multiply_add() takes it with a word of the row.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;

inline constexpr IntTag kInts;
inline constexpr hn::Repartition<int16_t, FloatTag> kShorts;
inline constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes;
inline constexpr hn::Repartition<uint8_t, FloatTag> kUnsignedBytes;

HWY_INLINE Ints load_ints(const std::byte* words) { return hn::BitCast(kInts, load_words(words)); }

HWY_INLINE Ints broadcast_int(const std::byte* word) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // The compiler would choose vpbroadcastd, which also takes an arithmetic unit on AMD's cores.
  Ints words;
  asm("vbroadcastss %1, %0" : "=v"(words.raw) : "m"(word_operand(word)));
  return words;
#else
  return hn::BitCast(kInts, broadcast_word(word));
#endif
}

// The instructions add four products of an unsigned code, less kCodeBias, and a signed term to each sum.
struct NativeDot {
  static constexpr int kCodeBias = HWY_ARCH_X86 ? 0 : 128;

  static HWY_INLINE Ints multiply_add(Ints row, Ints codes, Ints sums) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(row.raw));
#elif HWY_ARCH_X86
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(codes.raw), "x"(row.raw));
#else
    asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(codes.raw), "w"(row.raw));
#endif
    return sums;
  }
};

#if HWY_TARGET == HWY_AVX3
// See broadcasts_in_place().
struct InPlaceDot : NativeDot {
  static HWY_INLINE Ints multiply_add_in_place(const std::byte* word, Ints codes, Ints sums) {
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "m"(word_operand(word)));
    return sums;
  }
};
#endif

struct EmulatedDot {
  static constexpr int kCodeBias = 0;

  static HWY_INLINE Ints multiply_add(Ints row, Ints codes, Ints sums) {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kUnsignedBytes, codes), hn::BitCast(kSignedBytes, row), sums);
  }
};

// A group's sums start from a word that cancels the codes' zero. `first` is that amount for terms 0 and 1 of every
// four, and `second` for terms 2 and 3.
struct WordSums {
  static HWY_INLINE uint32_t start_word(uint32_t first, uint32_t second) { return first + second; }
  static HWY_INLINE Ints finish(Ints sums) { return sums; }
};

template <class Instruction>
struct DotBytes : Instruction, WordSums {
  using Term = int8_t;
  static constexpr int kPasses = 1;

  static HWY_INLINE Ints decode(Ints codes, int /*pass*/) {
    return hn::Xor(codes, hn::BitCast(kInts, hn::Set(kUnsignedBytes, Instruction::kCodeBias)));
  }
};

struct Nibbles {
  using Term = int8_t;
  static constexpr int kPasses = 2;
  static constexpr int kCodeBias = 0;

  static HWY_INLINE Ints decode(Ints codes, int pass) {
#if HWY_ARCH_ARM
    // A shift of bytes needs no mask.
    if (pass == 1) return hn::BitCast(kInts, hn::ShiftRight<4>(hn::BitCast(kUnsignedBytes, codes)));
#endif
    return hn::And(pass == 0 ? codes : hn::ShiftRight<4>(codes), hn::Set(kInts, 0x0f0f0f0f));
  }
};

template <class Instruction>
struct DotNibbles : Instruction, Nibbles, WordSums {
  using Nibbles::kCodeBias;
};

// Two products of full bytes can saturate 16 bits, so these are widened first: terms 0 and 2, then terms 1 and 3.
struct WidenedBytes : WordSums {
  using Term = int16_t;
  static constexpr int kPasses = 2;
  static constexpr int kCodeBias = 0;

  static HWY_INLINE Ints decode(Ints codes, int pass) {
    const hn::Repartition<uint16_t, FloatTag> halves;
    if (pass == 0) return hn::And(codes, hn::Set(kInts, 0x00ff00ff));
    return hn::BitCast(kInts, hn::ShiftRight<8>(hn::BitCast(halves, codes)));
  }
  static HWY_INLINE Ints multiply_add(Ints row, Ints codes, Ints sums) {
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, codes), hn::BitCast(kShorts, row)));
  }
};

// Each half of a word sums half of a group. That may wrap on the way, but ends at no more than 16 * 16 * 127.
struct ShortSums {
  static HWY_INLINE uint32_t start_word(uint32_t first, uint32_t second) { return (first & 0xffffU) | (second << 16U); }
  static HWY_INLINE Ints multiply_add(Ints row, Ints codes, Ints sums) {
    const auto products =
        hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kUnsignedBytes, codes), hn::BitCast(kSignedBytes, row));
    return hn::BitCast(kInts, hn::Add(hn::BitCast(kShorts, sums), products));
  }
  static HWY_INLINE Ints finish(Ints sums) {
    return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sums), hn::Set(kShorts, 1));
  }
};

struct ShortNibbles : Nibbles, ShortSums {};

struct ShortBytes : ShortSums {
  using Term = int8_t;
  static constexpr int kPasses = 1;
  static constexpr int kCodeBias = 0;

  static HWY_INLINE Ints decode(Ints codes, int /*pass*/) { return codes; }
};

// Extends one row's sums by a word of its terms.
template <class Arithmetic, int kVectors>
HWY_INLINE void multiply_add_word(const std::byte* word, int row, const Ints (&codes)[kVectors],
                                  Ints (&sums)[kVectors]) {
  if constexpr (requires { &Arithmetic::multiply_add_in_place; }) {
    if (broadcasts_in_place(row)) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) sums[v] = Arithmetic::multiply_add_in_place(word, codes[v], sums[v]);
      return;
    }
  }
  const Ints terms = broadcast_int(word);
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    sums[v] = Arithmetic::multiply_add(terms, codes[v], sums[v]);
    // Otherwise the compiler regroups the additions, and runs out of registers.
    hide_from_optimizer(sums[v]);
  }
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
