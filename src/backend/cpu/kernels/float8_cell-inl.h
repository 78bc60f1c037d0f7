// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_FLOAT8_CELL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_FLOAT8_CELL_INL_H
#undef ESTAFET_CPU_FLOAT8_CELL_INL_H
#else
#define ESTAFET_CPU_FLOAT8_CELL_INL_H
#endif

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/float8_cell.h"
#include "backend/cpu/kernels/product-inl.h"

// Reads the cells of the 8-bit cache: into bfloat16 cells that many rows share, or straight into a product of a few.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// The first or the second bfloat16 line that a vector of codes stands for. A signed shift leaves a code's sign in place
// and puts its exponent and mantissa where a bfloat16 has them, so adding the bias applies the scale.
HWY_INLINE Floats widen_line(Floats words, int which, Floats biases) {
  const hn::Repartition<int16_t, FloatTag> halves;
  auto codes = hn::BitCast(halves, words);
  if (which == 0) codes = hn::ShiftLeft<8>(codes);
  const auto fields = hn::And(hn::ShiftRight<4>(codes), hn::Set(halves, static_cast<int16_t>(0x87f0)));
  return hn::BitCast(
      kFloats, hn::IfThenElseZero(hn::Ne(fields, hn::Zero(halves)), hn::Add(fields, hn::BitCast(halves, biases))));
}

// A line of values has two tokens, one in each half of a word. A token's scale word has its bias in both halves, so a
// load that straddles two of those words gives both tokens' biases.
HWY_INLINE Floats value_biases(const std::byte* scales, int line) {
  return broadcast_word(scales + 2 * line * kWordBytes + kWordBytes / 2);
}

inline void widen_cell(const std::byte* cell, CellKind kind, int blocks, std::byte* widened) {
  constexpr int kBlockLines = kBlockTerms / 2;
  const std::byte* scales = cell + blocks * kFloat8BlockBytes;
#pragma nounroll
  for (int byte = 0; byte < kLineBytes; byte += sizeof(Floats)) {
    Floats biases[kBlockLines];
#pragma unroll
    for (int line = 0; line < kBlockLines; ++line) {
      biases[line] = kind == CellKind::kKey ? load_words(scales + byte) : value_biases(scales, line);
    }
    for (int block = 0; block < blocks; ++block) {
#pragma unroll
      for (int line = 0; line < kBlockLines; ++line) {
        const Floats codes = load_words(cell + block * kFloat8BlockBytes + line / 2 * kLineBytes + byte);
        hn::StoreU(widen_line(codes, line % 2, biases[line]), kFloats,
                   reinterpret_cast<float*>(widened + (block * kBlockLines + line) * kLineBytes + byte));
      }
    }
  }
}

template <class Arithmetic, int kRows, CellKind kKind>
void multiply_float8(const TileProduct& source, int64_t scales_offset) {
  constexpr int kPanels = kLanes == 16 ? 2 : 1;
  using Tile = RegisterTile<Arithmetic, kRows, kPanels>;
  const TileProduct product = source;  // a copy, which the stores cannot alias

#pragma nounroll
  for (int panel = 0; panel < 2; panel += kPanels) {
    float* sums = product.sums + panel * kPanelColumns;
    const std::byte* const panels[] = {source.columns.panels[panel], source.columns.panels[1]};
    const std::byte* const fetched[] = {source.prefetch.panels[panel], source.prefetch.panels[1]};
    const auto words_at = [&](int64_t offset, int v) HWY_ATTR {
      return load_words(panels[v / kPanelVectors] + offset + v % kPanelVectors * sizeof(Floats));
    };
    Tile tile;
    tile.start(sums, product.sums_stride, product.resume);
    for (int block = 0; block < product.blocks; ++block) {
      const std::byte* rows = product.rows + block * kRows * Tile::kRowBlockBytes;
      const int64_t offset = product.columns.offset_of(block);
      const std::byte* scales = product.columns.panels[0] + offset + scales_offset;
      int64_t ahead = product.prefetch.offset_of(block);
#pragma nounroll
      for (int line = 0; line < kFloat8BlockBytes / kLineBytes; ++line, ahead += product.prefetch.line_stride) {
        if (product.prefetch_bytes > 0) {
#pragma unroll
          for (int i = 0; i < kPanels; ++i) fetch_line(fetched[i] + ahead);
        }
#pragma unroll
        for (int which = 0; which < 2; ++which, rows += Arithmetic::kPasses * kWordBytes) {
          Floats words[Tile::kVectors];
#pragma unroll
          for (int v = 0; v < Tile::kVectors; ++v) {
            words[v] = widen_line(
                words_at(offset + line * kLineBytes, v), which,
                kKind == CellKind::kKey ? words_at(scales_offset, v) : value_biases(scales, 2 * line + which));
          }
#pragma unroll
          for (int pass = 0; pass < Arithmetic::kPasses; ++pass) tile.add_pass(rows, words, pass);
        }
      }
    }
    tile.store(sums, product.sums_stride);
  }
}

// With more rows, the sums leave no registers to widen in.
inline constexpr int kFloat8Rows = kLanes == 16 ? kMaxFloat8Rows : kLanes == 8 ? 4 : 0;

template <class Arithmetic>
ProductKernels bfloat16_product_kernels() {
  ProductKernels kernels = product_kernels<Arithmetic>();
  [&]<int... kIndices>(std::integer_sequence<int, kIndices...> /*rows*/) {
    kernels.multiply_float8 = {{{nullptr, &multiply_float8<Arithmetic, kIndices + 1, CellKind::kKey>...},
                                {nullptr, &multiply_float8<Arithmetic, kIndices + 1, CellKind::kValue>...}}};
  }(std::make_integer_sequence<int, kFloat8Rows>());
  return kernels;
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
