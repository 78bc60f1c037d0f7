// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_ARITHMETIC_INL_H
#undef ESTAFET_CPU_ARITHMETIC_INL_H
#else
#define ESTAFET_CPU_ARITHMETIC_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/cpu/kernels/panel.h"
#include "backend/cpu/kernels/vector-inl.h"

// The ways to multiply a packed row by a line of a panel. A line takes kPasses passes. In each, a vector of the
// line goes through decode(), and multiply_add_word() extends the chains with a word of the row.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

HWY_INLINE Floats load_words(const std::byte* words) {
  return hn::LoadU(kFloats, reinterpret_cast<const float*>(words));
}

HWY_INLINE Floats broadcast_word(const std::byte* word) {
  float bits = 0;
  std::memcpy(&bits, word, sizeof(bits));
  return hn::Set(kFloats, bits);
}

// With AVX-512, a broadcast within a multiplication costs a load but no issue slot. On Zen 4, doing so for half of the
// rows gains up to a tenth. Ice Lake runs out of loads first, and loses a fifth. It takes assembly, because the
// compiler would merge the loads.
constexpr bool broadcasts_in_place(int row) { return row % 2 == 1; }

HWY_INLINE const std::array<std::byte, kWordBytes>& word_operand(const std::byte* word) {
  return *reinterpret_cast<const std::array<std::byte, kWordBytes>*>(word);
}

HWY_INLINE Floats first_of_pair(Floats pairs) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kWords, pairs)));
}

HWY_INLINE Floats second_of_pair(Floats pairs) {
  return hn::And(pairs, hn::BitCast(kFloats, hn::Set(kWords, 0xffff0000U)));
}

struct Float32Arithmetic {
  static constexpr DType kPanelType = DType::kFloat32;
  static constexpr int kRowTermBytes = 4;
  static constexpr int kPasses = 1;

  static HWY_INLINE void store_terms(Floats terms, std::byte* row) {
    hn::StoreU(terms, kFloats, reinterpret_cast<float*>(row));
  }
  static HWY_INLINE Floats decode(Floats words, int /*pass*/) { return words; }
  static HWY_INLINE Floats multiply_add(Floats row, Floats columns, Floats sums) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // Left to choose, the compiler moves the sums from register to register, and runs out of them.
    asm("vfmadd231ps %2, %1, %0" : "+v"(sums.raw) : "v"(row.raw), "v"(columns.raw));
    return sums;
#else
    return hn::MulAdd(row, columns, sums);
#endif
  }
  static HWY_INLINE Floats multiply_add_word(const std::byte* word, int /*row*/, Floats columns, Floats sums) {
    return multiply_add(broadcast_word(word), columns, sums);
  }
};

struct WideningArithmetic : Float32Arithmetic {
  static constexpr DType kPanelType = DType::kBFloat16;
  static constexpr int kPasses = 2;

  static HWY_INLINE Floats decode(Floats words, int pass) {
    return pass == 0 ? first_of_pair(words) : second_of_pair(words);
  }
};

// Rows are rounded to bfloat16, and one instruction takes two terms.
struct PairDotArithmetic {
  static constexpr DType kPanelType = DType::kBFloat16;
  static constexpr int kRowTermBytes = 2;
  static constexpr int kPasses = 1;

  static HWY_INLINE void store_terms(Floats terms, std::byte* row) { store_bfloat16(terms, row); }
  static HWY_INLINE Floats decode(Floats words, int /*pass*/) { return words; }
  static HWY_INLINE Floats multiply_add(Floats row, Floats columns, Floats sums) {
#if HWY_TARGET == HWY_AVX3_ZEN4
    static_assert(HWY_NATIVE_DOT_BF16);
    const hn::Repartition<hwy::bfloat16_t, FloatTag> pairs;
    Floats unused = hn::Zero(kFloats);
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, columns), hn::BitCast(pairs, row), sums, unused);
#else
    // What vdpbf16ps is specified to do, for testing on machines without it.
    sums = hn::MulAdd(second_of_pair(row), second_of_pair(columns), sums);
    return hn::MulAdd(first_of_pair(row), first_of_pair(columns), sums);
#endif
  }
  static HWY_INLINE Floats multiply_add_word(const std::byte* word, [[maybe_unused]] int row, Floats columns,
                                             Floats sums) {
#if HWY_TARGET == HWY_AVX3_ZEN4
    if (broadcasts_in_place(row)) {
      asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums.raw) : "v"(columns.raw), "m"(word_operand(word)));
      return sums;
    }
#endif
    return multiply_add(broadcast_word(word), columns, sums);
  }
};

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
