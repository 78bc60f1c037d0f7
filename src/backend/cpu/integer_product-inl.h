// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_INTEGER_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#undef ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#else
#define ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "backend/cpu/codes-inl.h"
#include "backend/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// The integer sums get half of the registers. The float32 chains stay in memory, where a group touches them once.
inline constexpr int kIntegerSums = kRegisters / 2;
inline constexpr int kIntegerVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
inline constexpr int kIntegerRows = std::min(kMaxIntegerRows, kIntegerSums / kIntegerVectors);

// One group's sums, for kRows rows and kIntegerVectors vectors of columns.
template <class Arithmetic, int kRows>
struct IntegerTile {
  Ints sums[kRows][kIntegerVectors];

  static HWY_INLINE const std::byte* word_at(const std::byte* rows, int word, int row) {
    return rows + (word * kRows + row) * kWordBytes;
  }

  HWY_INLINE void start(const std::byte* rows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (Ints& sum : sums[row]) sum = Arithmetic::begin(broadcast_int(word_at(rows, kStartWord, row)));
    }
  }

  HWY_INLINE void add_line(const std::byte* terms, const std::byte* line) {
#pragma unroll
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      Ints codes[kIntegerVectors];
#pragma unroll
      for (int v = 0; v < kIntegerVectors; ++v) codes[v] = Arithmetic::decode(load_ints(line + v * sizeof(Ints)), pass);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Ints word = broadcast_int(word_at(terms, pass, row));
#pragma unroll
        for (int v = 0; v < kIntegerVectors; ++v) {
          sums[row][v] = Arithmetic::multiply_add(word, codes[v], sums[row][v]);
          // Otherwise the compiler regroups the additions, and runs out of registers.
          hide_from_optimizer(sums[row][v]);
        }
      }
    }
  }

  HWY_INLINE void fold(const std::byte* rows, const std::byte* group, DType type, int column, float* chains) const {
    Floats scales[kIntegerVectors];
#pragma unroll
    for (int v = 0; v < kIntegerVectors; ++v) scales[v] = load_factors(group, type, column + v * kLanes);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const Ints start = broadcast_int(word_at(rows, kStartWord, row));
      const Floats row_scale = broadcast_word(word_at(rows, kScaleWord, row));
#pragma unroll
      for (int v = 0; v < kIntegerVectors; ++v) {
        float* chain = chains + row * kGroupColumns + column + v * kLanes;
        const Floats sum = hn::ConvertTo(kFloats, Arithmetic::finish(sums[row][v], start));
        hn::StoreU(hn::MulAdd(hn::Mul(sum, scales[v]), row_scale, hn::LoadU(kFloats, chain)), kFloats, chain);
      }
    }
  }
};

HWY_INLINE void add_offsets(const std::byte* totals, int rows, const std::byte* offsets, DType type, float* chains) {
#pragma nounroll
  for (int column = 0; column < kGroupColumns; column += kLanes) {
    const Floats offset = load_factors(offsets, type, column);
    for (int row = 0; row < rows; ++row) {
      float* chain = chains + row * kGroupColumns + column;
      const Floats total = broadcast_word(totals + row * kWordBytes);
      hn::StoreU(hn::MulAdd(offset, total, hn::LoadU(kFloats, chain)), kFloats, chain);
    }
  }
}

template <class Arithmetic, int kRows>
void multiply_integers(const IntegerProduct& source) {
  using Tile = IntegerTile<Arithmetic, kRows>;
  const IntegerProduct product = source;  // a copy, which the stores cannot alias
  const GroupFormat& format = product.format;
  const int64_t group_bytes = format.bytes();
  if (!product.resume) std::fill_n(product.sums, kRows * kGroupColumns, 0.0F);
  const std::byte* rows = product.rows;
  const std::byte* group = product.columns;
  const std::byte* ahead = product.prefetch;
  for (int index = 0; index < product.groups; ++index, group += group_bytes) {
    const std::byte* const ahead_end = product.prefetch + (index + 1) * product.prefetch_bytes;
    const std::byte* terms = nullptr;
#pragma nounroll
    for (int column = 0; column < kGroupColumns; column += kIntegerVectors * kLanes) {
      Tile tile;
      tile.start(rows);
      terms = Tile::word_at(rows, kGroupWords, 0);
      const std::byte* line = group + format.header_bytes() + column * kWordBytes;
#pragma nounroll
      do {
        if (ahead < ahead_end) {
          __builtin_prefetch(ahead, 0, 2);
          __builtin_prefetch(ahead + kLineBytes, 0, 2);
          ahead += kCodeLineBytes;
        }
        tile.add_line(terms, line);
        terms = Tile::word_at(terms, Arithmetic::kPasses, 0);
        line += kCodeLineBytes;
      } while (line < group + group_bytes);
      tile.fold(rows, group, format.factor_type, column, product.sums);
    }
#pragma nounroll
    for (; ahead < ahead_end; ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
    if (format.offsets) {
      add_offsets(Tile::word_at(rows, kTotalWord, 0), kRows, group + format.scales_bytes(), format.factor_type,
                  product.sums);
    }
    rows = terms;
  }
}

template <typename Term, int kCodeBias>
void quantize_row(const RowToPack& source, const GroupFormat& format) {
  constexpr float kLargestTerm = 127;
  const RowToPack row = source;  // a copy, which the stores cannot alias
  const int group_terms = format.terms;
  const int start_factor = kCodeBias - format.zero;
  const Floats rounder = hn::Set(kFloats, kIntegerRounder);
  const hn::Rebind<Term, FloatTag> narrow;
  std::byte* packed = row.packed;
  const auto append = [&](const void* word) {
    std::memcpy(packed, word, kWordBytes);
    packed += row.block_stride;
  };
  for (int first = 0; first < row.count; first += group_terms) {
    alignas(kLineBytes) float values[kMaxGroupTerms];
    alignas(kLineBytes) Term terms[kMaxGroupTerms];
    Floats magnitudes = hn::Set(kFloats, kLeastMagnitude);
#pragma nounroll
    for (int lane = 0; lane < group_terms; lane += kLanes) {
      const int i = std::min(first + lane, row.count);
      Floats x = hn::Mul(load_up_to(row.values + i, row.count - i), hn::Set(kFloats, row.factor));
      if (row.gains != nullptr) x = hn::Mul(x, load_up_to(row.gains + i, row.count - i));
      hn::Store(x, kFloats, values + lane);
      magnitudes = hn::Max(magnitudes, hn::Abs(x));
    }
    const float largest = hn::ReduceMax(kFloats, magnitudes);
    const Floats inverse = hn::Set(kFloats, kLargestTerm / largest);
    Ints totals = hn::Zero(kInts);
#pragma nounroll
    for (int lane = 0; lane < group_terms; lane += kLanes) {
      const Floats rounded = hn::MulAdd(hn::Load(kFloats, values + lane), inverse, rounder);
      Ints x = hn::Sub(hn::BitCast(kInts, rounded), hn::BitCast(kInts, rounder));
      totals = hn::Add(totals, x);
      if constexpr (sizeof(Term) == 2) x = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(x);
      hn::Store(hn::DemoteTo(narrow, x), narrow, terms + lane);
    }
    const int32_t sum = hn::ReduceSum(kInts, totals);
    const float scale = largest * (1 / kLargestTerm);
    // Unsigned, because a row that is not finite has any sum.
    const uint32_t start = static_cast<uint32_t>(start_factor) * static_cast<uint32_t>(sum);
    const float total = scale * static_cast<float>(sum);
    append(&scale);
    append(&start);
    append(&total);
    for (int block = 0; block < group_terms; block += kBlockTerms) {
#pragma unroll
      for (int term = 0; term < kBlockTerms; term += kWordBytes / sizeof(Term)) append(terms + block + term);
    }
  }
}

template <class Arithmetic>
double run_integers_at_peak(int64_t rounds) {
  Ints operand = hn::Set(kInts, 1);
  Ints sums[kRegisters * 3 / 4];
#pragma unroll
  for (Ints& sum : sums) sum = operand;
  for (int64_t round = 0; round < rounds; ++round) {
#pragma unroll
    for (Ints& sum : sums) {
      hide_from_optimizer(operand);
      sum = Arithmetic::multiply_add(operand, operand, sum);
      hide_from_optimizer(sum);
    }
  }
  return 2.0 * sizeof(sums) / sizeof(typename Arithmetic::Term) * static_cast<double>(rounds);
}

template <class Arithmetic, int... kIndices>
IntegerKernels integer_kernels(std::integer_sequence<int, kIndices...> /*rows*/) {
  return {.row_term_bytes = sizeof(typename Arithmetic::Term),
          .max_rows = kIntegerRows,
          .multiply = {nullptr, &multiply_integers<Arithmetic, kIndices + 1>...},
          .pack_row = &quantize_row<typename Arithmetic::Term, Arithmetic::kCodeBias>,
          .run_at_peak = &run_integers_at_peak<Arithmetic>};
}

template <class ByteArithmetic, class NibbleArithmetic>
QuantizedKernels kernels_with() {
  constexpr auto kRowCounts = std::make_integer_sequence<int, kIntegerRows>();
  return {.bytes = integer_kernels<ByteArithmetic>(kRowCounts),
          .nibbles = integer_kernels<NibbleArithmetic>(kRowCounts),
          .quantize_panel = &quantize_panel,
          .widen_blocks = &widen_blocks,
          .widen_cell = &widen_cell};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
