// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_AMX_INTEGER_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_AMX_INTEGER_PRODUCT_INL_H
#undef ESTAFET_CPU_AMX_INTEGER_PRODUCT_INL_H
#else
#define ESTAFET_CPU_AMX_INTEGER_PRODUCT_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "backend/cpu/amx/tiles-inl.h"
#include "backend/cpu/kernels/codes-inl.h"

// Integer products on AMX. A step is one group. The tiles give its exact sums, and vector code adds them to the
// float32 chains just as the vector kernels do. A packed group has every row's terms, and then every row's words.

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

inline constexpr int kRowWordsBytes = kGroupWords * kWordBytes;

// Alone in a tile, a row has each group's words and terms side by side.
inline void pack_row_for_tiles(const IntegerKernels& vectors, const RowToPack& source, const GroupFormat& format,
                               int row, int rows) {
  constexpr int kPieceTerms = 8 * kMaxGroupTerms;
  alignas(kLineBytes) std::byte alone[2 * kPieceTerms];
  const int terms = format.terms;
  std::byte* group = source.packed;
  for (int first = 0; first < source.count; first += kPieceTerms) {
    const int count = std::min(kPieceTerms, source.count - first);
    vectors.pack_row({.values = source.values + first,
                      .count = count,
                      .factor = source.factor,
                      .gains = source.gains != nullptr ? source.gains + first : nullptr,
                      .packed = alone,
                      .block_stride = kBlockTerms},
                     format);
    const std::byte* from = alone;
    for (int done = 0; done < count; done += terms, from += kBlockTerms + terms) {
      for (int i = 0; i < terms; i += kShortGroupTerms) {
        std::memcpy(group + row * terms + i, from + kBlockTerms + i, kShortGroupTerms);
      }
      std::memcpy(group + rows * terms + row * kRowWordsBytes, from, kRowWordsBytes);
      group += rows * (terms + kRowWordsBytes);
    }
  }
}

HWY_INLINE void unpack_nibbles(const std::byte* lines, int count, int32_t* bytes) {
  for (int line = 0; line < count; ++line, lines += kCodeLineBytes, bytes += 2 * kGroupColumns) {
#pragma unroll
    for (int column = 0; column < kGroupColumns; column += kLanes) {
      const Ints codes = load_ints(lines + column * kWordBytes);
      hn::Store(Nibbles::decode(codes, 0), kInts, bytes + column);
      hn::Store(Nibbles::decode(codes, 1), kInts, bytes + kGroupColumns + column);
    }
  }
}

// Extends the chains by one group. The kernels for expanded groups apply the two scales in the other order.
template <bool kExpanded, bool kOffsets>
HWY_NOINLINE void fold_group(const int32_t* sums, const std::byte* words, const std::byte* group,
                             const GroupFormat& format, int rows, float* chains) {
  Floats scales[2];
  Floats offsets[2];
#pragma unroll
  for (int v = 0; v < 2; ++v) {
    scales[v] = load_factors(group, format.factor_type, v * kLanes);
    if (kOffsets) offsets[v] = load_factors(group + format.scales_bytes(), format.factor_type, v * kLanes);
  }
#pragma unroll 2
  for (int row = 0; row < rows; ++row, words += kRowWordsBytes, sums += kGroupColumns, chains += kGroupColumns) {
    const Ints start = broadcast_int(words + kStartWord * kWordBytes);
    const Floats scale = broadcast_word(words + kScaleWord * kWordBytes);
    const Floats late_zero = broadcast_word(words + kLateZeroWord * kWordBytes);
    const Floats total = broadcast_word(words + kTotalWord * kWordBytes);
#pragma unroll
    for (int v = 0; v < 2; ++v) {
      const Floats sum = hn::ConvertTo(kFloats, hn::Add(start, hn::Load(kInts, sums + v * kLanes)));
      Floats chain = hn::LoadU(kFloats, chains + v * kLanes);
      chain = kExpanded ? hn::MulAdd(hn::MulAdd(sum, scale, late_zero), scales[v], chain)
                        : hn::MulAdd(hn::Mul(sum, scales[v]), scale, chain);
      if (kOffsets) chain = hn::MulAdd(offsets[v], total, chain);
      hn::StoreU(chain, kFloats, chains + v * kLanes);
    }
  }
}

// Memory is slow to pass between vectors and tiles. So nibbles are unpacked one group ahead of the tiles, and sums are
// folded two groups behind them, while the tiles work.
template <class Tiles, bool kExpanded>
void multiply_groups(const IntegerProduct& source, int rows) {
  constexpr int kLag = 2;
  const IntegerProduct product = source;  // a copy, which the stores cannot alias
  const GroupFormat& format = source.format;
  const int64_t group_bytes = format.bytes();
  const int64_t terms_bytes = rows * format.terms;
  const int64_t rows_bytes = terms_bytes + rows * kRowWordsBytes;
  const std::byte* first_lines = product.columns + format.header_bytes();
  const int nibble_lines = format.codes == Codes::kNibbles ? format.lines() : 0;
  const auto fold = format.offsets ? &fold_group<kExpanded, true> : &fold_group<kExpanded, false>;
  alignas(kLineBytes) int32_t sums[kLag][kMaxProductRows * kGroupColumns];
  alignas(kLineBytes) int32_t unpacked[2][amx::kRegisterRows * kGroupColumns];

  const TileSquare<Tiles> square(rows, format.terms);
  unpack_nibbles(first_lines, nibble_lines, unpacked[0]);
  if (!product.resume) std::fill_n(product.sums, rows * kGroupColumns, 0.0F);
  const std::byte* ahead = product.prefetch;
  for (int group = 0; group < product.groups + kLag; ++group) {
    if (group < product.groups) {
      const std::byte* held = first_lines + group * group_bytes;
      const std::byte* lines = nibble_lines > 0 ? reinterpret_cast<const std::byte*>(unpacked[group % 2]) : held;
      square.zero();
      square.template add_step<TileTerms::kBytes>(product.rows + group * rows_bytes, lines, lines + kLineBytes,
                                                  kCodeLineBytes);
      if (group + 1 < product.groups) unpack_nibbles(held + group_bytes, nibble_lines, unpacked[(group + 1) % 2]);
#pragma nounroll
      for (; ahead < product.prefetch + (group + 1) * product.prefetch_bytes; ahead += kLineBytes) {
        __builtin_prefetch(ahead, 0, 2);
      }
    }
    if (const int done = group - kLag; done >= 0) {
      fold(sums[done % kLag], product.rows + done * rows_bytes + terms_bytes, product.columns + done * group_bytes,
           format, rows, product.sums);
    }
    if (group < product.groups) square.store(sums[group % kLag], kGroupColumns);
  }
}

template <class Tiles>
MatrixUnitKernels group_kernels() {
  static_assert(kRowWordsBytes == kBlockTerms, "a packed row takes as much memory as the vector kernels' does");
  return {.multiply = &multiply_groups<Tiles, false>,
          .multiply_expanded = &multiply_groups<Tiles, true>,
          .pack_row = &pack_row_for_tiles,
          .run_at_peak = &TileSquare<Tiles>::template run_at_peak<TileTerms::kBytes>};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
