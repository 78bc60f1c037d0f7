// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_INTEGER_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_INTEGER_ROWS_INL_H
#undef ESTAFET_CPU_INTEGER_ROWS_INL_H
#else
#define ESTAFET_CPU_INTEGER_ROWS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cpu/kernels/codes-inl.h"
#include "backend/cpu/kernels/kernels.h"

// Packs rows of activations for quantised weights. A vector spans terms.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// The stages of a Hadamard transform that pair the lanes of one vector.
HWY_INLINE Floats transform_lanes(Floats terms) {
  const Ints lanes = hn::Iota(kInts, 0);
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints bit = hn::Set(kInts, distance);
    const Floats partners = hn::TableLookupLanes(terms, hn::IndicesFromVec(kFloats, hn::Xor(lanes, bit)));
    const auto second = hn::RebindMask(kFloats, hn::TestBit(lanes, bit));
    terms = hn::MulAdd(terms, hn::IfThenElse(second, hn::Set(kFloats, -1), hn::Set(kFloats, 1)), partners);
  }
  return terms;
}

// One group of a row, normalised, padded with zeros, and perhaps mixed.
template <int kTerms>
struct RowGroup {
  static constexpr int kVectors = kTerms / kLanes;

  Floats terms[kVectors];

  HWY_INLINE RowGroup(const RowToPack& row, int first, bool mixed) {
    float padded[kTerms];
    const auto whole = [&](const float* values) {
      if (HWY_LIKELY(first + kTerms <= row.count)) return values + first;
      std::fill(std::copy(values + first, values + row.count, padded), padded + kTerms, 0.0F);
      return static_cast<const float*>(padded);
    };
    std::fill_n(terms, kVectors, hn::Set(kFloats, row.factor));
    multiply_by(whole(row.values));
    if (row.gains != nullptr) multiply_by(whole(row.gains));
    if (mixed) {
      multiply_by(kMixSigns.data());
#pragma unroll
      for (Floats& vector : terms) vector = transform_lanes(vector);
      transform_vectors<kVectors>(terms);
    }
  }

  HWY_INLINE void multiply_by(const float* factors) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) terms[v] = hn::Mul(terms[v], hn::LoadU(kFloats, factors + v * kLanes));
  }

  HWY_INLINE float largest_magnitude() const {
    Floats magnitudes = hn::Set(kFloats, kLeastMagnitude);
#pragma unroll
    for (const Floats& vector : terms) magnitudes = hn::Max(magnitudes, hn::Abs(vector));
    return hn::ReduceMax(kFloats, magnitudes);
  }
};

template <typename Term>
HWY_INLINE Term* packed_terms(std::byte* first_block, int64_t block_stride, int term) {
  return reinterpret_cast<Term*>(first_block + term / kBlockTerms * block_stride) + term % kBlockTerms;
}

template <int kTerms>
void pack_mixed_groups(const RowToPack& row) {
  for (int first = 0; first < row.count; first += kTerms) {
    const RowGroup<kTerms> group(row, first, /*mixed=*/true);
#pragma unroll
    for (int term = 0; term < kTerms; term += kLanes) {
      hn::StoreU(group.terms[term / kLanes], kFloats, packed_terms<float>(row.packed, row.block_stride, first + term));
    }
  }
}

inline void pack_mixed_row(const RowToPack& row, const GroupFormat& format) {
  format.terms == kMaxGroupTerms ? pack_mixed_groups<kMaxGroupTerms>(row) : pack_mixed_groups<kShortGroupTerms>(row);
}

// `totals` has the sum of each lane's terms. The arithmetic is unsigned, because a row that is not finite has any sum.
template <class Arithmetic>
HWY_INLINE void write_group_words(float scale, Ints totals, const GroupFormat& format, std::byte* block) {
  // One reduction gives both sums that start_word() takes, as each fits 16 bits.
  const Words places = hn::Dup128VecFromValues(kWords, 1, 1, 1U << 16U, 1U << 16U);
  const uint32_t both = hn::ReduceSum(kWords, hn::Mul(hn::BitCast(kWords, totals), places));
  const int32_t first = static_cast<int16_t>(both);
  const int32_t second = static_cast<int16_t>((both - first) >> 16U);
  const auto factor = static_cast<uint32_t>(Arithmetic::kCodeBias - (format.late_zero ? 0 : format.zero));
  uint32_t words[kGroupWords];
  words[kScaleWord] = std::bit_cast<uint32_t>(scale);
  words[kStartWord] = Arithmetic::start_word(factor * first, factor * second);
  words[kTotalWord] = std::bit_cast<uint32_t>(scale * static_cast<float>(first + second));
  const int late_zero = format.late_zero ? format.zero : 0;
  words[kLateZeroWord] = std::bit_cast<uint32_t>(scale * static_cast<float>(-late_zero * (first + second)));
  std::memcpy(block, words, sizeof(words));
}

template <class Arithmetic, int kTerms>
void quantize_groups(const RowToPack& source, GroupFormat format) {
  using Term = typename Arithmetic::Term;
  constexpr float kLargestTerm = 127;
  const RowToPack row = source;  // a copy, which the stores cannot alias
  const Floats rounder = hn::Set(kFloats, kIntegerRounder);
  const hn::Rebind<Term, FloatTag> narrow;
  std::byte* packed = row.packed;
  for (int first = 0; first < row.count; first += kTerms, packed += (1 + kTerms / kBlockTerms) * row.block_stride) {
    const RowGroup<kTerms> group(row, first, format.mixed);
    const float largest = group.largest_magnitude();
    const Floats inverse = hn::Set(kFloats, kLargestTerm / largest);
    Ints totals = hn::Zero(kInts);
#pragma unroll
    for (int term = 0; term < kTerms; term += kLanes) {
      const Floats rounded = hn::MulAdd(group.terms[term / kLanes], inverse, rounder);
      Ints x = hn::Sub(hn::BitCast(kInts, rounded), hn::BitCast(kInts, rounder));
      totals = hn::Add(totals, x);
      // WidenedBytes takes terms 0 and 2 of every four in one pass, and terms 1 and 3 in the next.
      if constexpr (sizeof(Term) == 2) x = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(x);
      hn::StoreU(hn::DemoteTo(narrow, x), narrow, packed_terms<Term>(packed, row.block_stride, kBlockTerms + term));
    }
    write_group_words<Arithmetic>(largest * (1 / kLargestTerm), totals, format, packed);
  }
}

template <class Arithmetic>
void quantize_row(const RowToPack& row, const GroupFormat& format) {
  if (format.terms == kMaxGroupTerms) {
    quantize_groups<Arithmetic, kMaxGroupTerms>(row, format);
  } else if (format.terms == kShortGroupTerms) {
    quantize_groups<Arithmetic, kShortGroupTerms>(row, format);
  } else {
    quantize_groups<Arithmetic, kBlockTerms>(row, format);
  }
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
