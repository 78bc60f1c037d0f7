// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_INTEGER_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#undef ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#else
#define ESTAFET_CPU_INTEGER_PRODUCT_INL_H
#endif

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/fetch-inl.h"
#include "backend/cpu/kernels/float8_cell-inl.h"
#include "backend/cpu/kernels/integer_rows-inl.h"
#include "backend/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

inline constexpr int kLeastVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
inline constexpr int kGroupVectors = kGroupColumns / kLanes;

// The float32 sums of a product. With 512-bit vectors they fit in registers beside a group's integer sums. Otherwise
// they stay in memory, where a group touches them once.
template <int kRows, bool kInRegisters = kLanes == 16>
class Chains {
 public:
  HWY_INLINE Chains(float* memory, bool resume) : memory_(memory) {
#pragma unroll
    for (int i = 0; i < kRows * kGroupVectors; ++i) {
      if (kInRegisters) held_[i] = resume ? hn::LoadU(kFloats, memory + i * kLanes) : hn::Zero(kFloats);
      if (!kInRegisters && !resume) hn::StoreU(hn::Zero(kFloats), kFloats, memory + i * kLanes);
    }
  }

  HWY_INLINE void add_product(int row, int vector, const std::byte* word, Floats columns) {
    const int i = row * kGroupVectors + vector;
    if constexpr (kInRegisters) {
      held_[i] = Float32Arithmetic::multiply_add_word(word, row, columns, held_[i]);
    } else {
      hn::StoreU(hn::MulAdd(columns, broadcast_word(word), hn::LoadU(kFloats, memory_ + i * kLanes)), kFloats,
                 memory_ + i * kLanes);
    }
  }

  HWY_INLINE Floats get(int row, int vector) const {
    const int i = row * kGroupVectors + vector;
    return kInRegisters ? held_[kInRegisters ? i : 0] : hn::LoadU(kFloats, memory_ + i * kLanes);
  }

  HWY_INLINE void set(int row, int vector, Floats sums) {
    const int i = row * kGroupVectors + vector;
    if constexpr (kInRegisters) {
      held_[i] = sums;
    } else {
      hn::StoreU(sums, kFloats, memory_ + i * kLanes);
    }
  }

  HWY_INLINE void finish() const {
#pragma unroll
    for (int i = 0; i < (kInRegisters ? kRows * kGroupVectors : 0); ++i) {
      hn::StoreU(held_[i], kFloats, memory_ + i * kLanes);
    }
  }

 private:
  float* memory_;
  Floats held_[kInRegisters ? kRows * kGroupVectors : 1];
};

// One group's sums, for kRows rows and kVectors vectors of columns.
template <class Arithmetic, int kRows>
struct IntegerTile {
  // Twice as many columns if their sums and codes leave three registers free.
  static constexpr bool kWide = 2 * kLeastVectors * (kRows + 1) + 3 <= kRegisters;
  static constexpr int kVectors = std::min(kGroupVectors, kWide ? 2 * kLeastVectors : kLeastVectors);
  static constexpr int kRowBlockBytes = kBlockTerms * sizeof(typename Arithmetic::Term);
  static constexpr int kBlockBytes = kRows * kRowBlockBytes;
  static constexpr int kBlockLines = kRowBlockBytes / kWordBytes / Arithmetic::kPasses;

  Ints sums[kRows][kVectors];

  static HWY_INLINE const std::byte* word_at(const std::byte* block, int word, int row) {
    return block + row * kRowBlockBytes + word * kWordBytes;
  }

  HWY_INLINE void start(const std::byte* header) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (Ints& sum : sums[row]) sum = broadcast_int(word_at(header, kStartWord, row));
    }
  }

  HWY_INLINE void add_block(const std::byte* block, const std::byte* lines) {
#pragma unroll
    for (int word = 0; word < kRowBlockBytes / kWordBytes; ++word) {
      // Where registers are short, this keeps the compiler from loading later lines early and spilling sums for them.
      if (kRows * kVectors + 2 * kVectors + 3 > kRegisters) lines = opaque(lines);
      const std::byte* line = lines + word / Arithmetic::kPasses * kCodeLineBytes;
      Ints codes[kVectors];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        codes[v] = Arithmetic::decode(load_ints(line + v * sizeof(Ints)), word % Arithmetic::kPasses);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        multiply_add_word<Arithmetic>(word_at(block, word, row), row, codes, sums[row]);
      }
    }
  }

  HWY_INLINE void fold(const std::byte* header, const std::byte* group, DType type, int column,
                       Chains<kRows>& chains) const {
    Floats scales[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) scales[v] = load_factors(group, type, column + v * kLanes);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Floats sum = hn::ConvertTo(kFloats, Arithmetic::finish(sums[row][v]));
        chains.add_product(row, column / kLanes + v, word_at(header, kScaleWord, row), hn::Mul(sum, scales[v]));
      }
    }
  }

  static HWY_INLINE void add_offsets(const std::byte* header, const std::byte* offsets, DType type,
                                     Chains<kRows>& chains) {
#pragma unroll 2
    for (int v = 0; v < kGroupVectors; ++v) {
      const Floats offset = load_factors(offsets, type, v * kLanes);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        chains.add_product(row, v, word_at(header, kTotalWord, row), offset);
      }
    }
  }
};

template <int kBytes>
HWY_INLINE void fetch_code_lines(const std::byte*& ahead, bool by_windows) {
  static_assert(kCodeLineBytes == kLinePairBytes);
#pragma unroll
  for (int i = 0; i < kBytes; i += kCodeLineBytes, ahead += kCodeLineBytes) fetch_line_pair(ahead, by_windows);
}

template <class Arithmetic, int kRows>
void multiply_integers(const IntegerProduct& source) {
  using Tile = IntegerTile<Arithmetic, kRows>;
  constexpr int kCodeBytes = Tile::kBlockLines * kCodeLineBytes;
  constexpr int kFetchedBytes = kCodeBytes * Tile::kVectors * kLanes / kGroupColumns;
  const IntegerProduct product = source;  // a copy, which the stores cannot alias
  const GroupFormat& format = product.format;
  const int64_t group_bytes = format.bytes();
  const int64_t rows_bytes = (1 + format.terms / kBlockTerms) * Tile::kBlockBytes;
  Chains<kRows> chains(product.sums, product.resume);
  const std::byte* header = product.rows;
  const std::byte* group = product.columns;
  const bool by_windows = product.prefetch == nullptr || product.by_windows;
  const std::byte* ahead = product.prefetch == nullptr ? group : product.prefetch;
  const std::byte* ahead_end = ahead;
  for (int index = 0; index < product.groups; ++index, group += group_bytes, header += rows_bytes) {
    ahead_end += product.prefetch_bytes;
#pragma nounroll
    for (int column = 0; column < kGroupColumns; column += Tile::kVectors * kLanes) {
      Tile tile;
      tile.start(header);
      const std::byte* block = header + Tile::kBlockBytes;
      const std::byte* lines = group + format.header_bytes() + column * kWordBytes;
#pragma nounroll
      do {
        if (ahead < ahead_end) fetch_code_lines<kFetchedBytes>(ahead, by_windows);
        tile.add_block(block, lines);
        block += Tile::kBlockBytes;
        lines += kCodeBytes;
      } while (block < header + rows_bytes);
      tile.fold(header, group, format.factor_type, column, chains);
    }
#pragma nounroll
    while (ahead < ahead_end) fetch_code_lines<kCodeLineBytes>(ahead, by_windows);
    if (format.offsets) Tile::add_offsets(header, group + format.scales_bytes(), format.factor_type, chains);
  }
  chains.finish();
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
  return {.row_block_bytes = kBlockTerms * sizeof(typename Arithmetic::Term),
          .max_rows = kMaxIntegerRows,
          .multiply = {nullptr, &multiply_integers<Arithmetic, kIndices + 1>...},
          .pack_row = &quantize_row<Arithmetic>,
          .run_at_peak = &run_integers_at_peak<Arithmetic>};
}

template <class ByteArithmetic, class NibbleArithmetic>
QuantizedKernels kernels_with() {
  constexpr auto kRowCounts = std::make_integer_sequence<int, kMaxIntegerRows>();
  return {.bytes = integer_kernels<ByteArithmetic>(kRowCounts),
          .nibbles = integer_kernels<NibbleArithmetic>(kRowCounts),
          .quantize_panel = &quantize_panel,
          .widen_blocks = &widen_blocks,
          .pack_mixed_row = &pack_mixed_row,
          .widen_cell = &widen_cell};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
