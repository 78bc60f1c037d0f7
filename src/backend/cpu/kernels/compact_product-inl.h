// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_COMPACT_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_COMPACT_PRODUCT_INL_H
#undef ESTAFET_CPU_COMPACT_PRODUCT_INL_H
#else
#define ESTAFET_CPU_COMPACT_PRODUCT_INL_H
#endif

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "backend/cpu/kernels/compact-inl.h"

// Integer products with CompactFormat, as it is held or expanded. Both go through RunTile, so their bits agree.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// For each half of a run: where the run's code lines would start, and the header of its expanded group.
struct RunHalves {
  std::array<const std::byte*, 2> lines;
  std::array<const std::byte*, 2> headers;
};

// One run's sums, for kRows rows and some vectors of columns.
template <class Reader, class Arithmetic, int kRows>
class RunTile {
 public:
  using Tile = IntegerTile<Arithmetic, kRows>;

  HWY_INLINE RunTile(const Reader& reader, const GroupFormat& format)
      : reader_(reader), halves_(format.terms == kBlockTerms), offsets_(format.offsets), from_zero_(format.late_zero) {}

  // Of packed rows.
  HWY_INLINE int run_bytes() const { return (halves_ ? 4 : 3) * Tile::kBlockBytes; }

  template <class Sums>
  HWY_INLINE void multiply(const std::byte* rows, const RunHalves& run, Sums& chains) const {
#pragma nounroll
    for (int column = 0; column < kGroupColumns; column += Tile::kVectors * kLanes) {
      Tile tile;
      const std::byte* row_header = rows;
      const std::byte* block = rows + Tile::kBlockBytes;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const std::byte* lines = run.lines[half] + column * kWordBytes;
        const int first = half * kRunQuads / 2;
        if (half == 0 || halves_) {
          if (half == 1) {
            fold(tile, row_header, run.headers[0], column, chains);
            row_header = std::exchange(block, block + Tile::kBlockBytes);
          }
          start(tile, row_header, block, lines, first);
        } else {
          add_step(tile, block, lines, first);
        }
#pragma unroll
        for (int quad = first + kStepQuads; quad < first + kRunQuads / 2; quad += kStepQuads) {
          add_step(tile, block, lines, quad);
        }
        block += Tile::kBlockBytes;
      }
      fold(tile, row_header, run.headers[1], column, chains);
    }
  }

 private:
  // A tile of matrix instructions takes two quads at a time.
  static constexpr bool kByMatrices = requires(Tile tile) { tile.sort_by_rows(); };
  static constexpr int kStepQuads = kByMatrices ? 2 : 1;

  HWY_INLINE void start(Tile& tile, const std::byte* header, const std::byte* block, const std::byte* lines,
                        int quad) const {
    // ShortBytes multiplies and adds in two instructions, so a start from a constant zero saves the first addition.
    if (std::is_same_v<Arithmetic, ShortBytes> && from_zero_) {
#pragma unroll
      for (auto& row : tile.sums) std::fill_n(row, Tile::kVectors, hn::Zero(kInts));
      add_step(tile, block, lines, quad);
    } else {
      tile.start(header);
      add_step(tile, block, lines, quad);
    }
  }

  HWY_INLINE void add_step(Tile& tile, const std::byte* block, const std::byte* lines, int quad) const
    requires(kByMatrices)
  {
    tile.add_words(block, quad % (kRunQuads / 2), [&](int v, int word) HWY_ATTR {
      if (word == 0) lines = opaque(lines);
      return reader_.read(lines + v * sizeof(Ints), quad + word);
    });
  }

  HWY_INLINE void add_step(Tile& tile, const std::byte* block, const std::byte* lines, int quad) const {
    // Otherwise the compiler keeps a line for the later quads that share it, and spills sums to make room.
    lines = opaque(lines);
    Ints bytes[Tile::kVectors];
#pragma unroll
    for (int v = 0; v < Tile::kVectors; ++v) bytes[v] = reader_.read(lines + v * sizeof(Ints), quad);
#pragma unroll
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      Ints codes[Tile::kVectors];
#pragma unroll
      for (int v = 0; v < Tile::kVectors; ++v) codes[v] = Arithmetic::decode(bytes[v], pass);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int word = quad % (kRunQuads / 2) * Arithmetic::kPasses + pass;
        multiply_add_word<Arithmetic>(Tile::word_at(block, word, row), row, codes, tile.sums[row]);
      }
    }
  }

  template <class Sums>
  HWY_INLINE void fold(Tile& tile, const std::byte* row_header, const std::byte* header, int column,
                       Sums& chains) const {
    if constexpr (kByMatrices) tile.sort_by_rows();
    offsets_ ? fold_as<true>(tile, row_header, header, column, chains)
             : fold_as<false>(tile, row_header, header, column, chains);
  }

  template <bool kOffsets, class Sums>
  static HWY_INLINE void fold_as(const Tile& tile, const std::byte* row_header, const std::byte* header, int column,
                                 Sums& chains) {
    row_header = opaque(row_header);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto word = [&](GroupWord which) HWY_ATTR { return broadcast_word(Tile::word_at(row_header, which, row)); };
      Floats sums[Tile::kVectors];
#pragma unroll
      for (int v = 0; v < Tile::kVectors; ++v) {
        const Floats sum = hn::ConvertTo(kFloats, Arithmetic::finish(tile.sums[row][v]));
        const Floats scales = load_words(header + (column + v * kLanes) * kWordBytes);
        sums[v] = hn::MulAdd(hn::MulAdd(sum, word(kScaleWord), word(kLateZeroWord)), scales,
                             chains.get(row, column / kLanes + v));
        if (!kOffsets) continue;
        const Floats offsets = load_words(header + (kGroupColumns + column + v * kLanes) * kWordBytes);
        sums[v] = hn::MulAdd(offsets, word(kTotalWord), sums[v]);
      }
#pragma unroll
      for (int v = 0; v < Tile::kVectors; ++v) chains.set(row, column / kLanes + v, sums[v]);
    }
  }

  Reader reader_;
  bool halves_;
  bool offsets_;
  bool from_zero_;
};

template <class Arithmetic, int kRows>
void multiply_expanded(const IntegerProduct& source) {
  const IntegerProduct product = source;  // a copy, which the stores cannot alias
  const RunTile<CodeReader<8>, Arithmetic, kRows> tile({}, product.format);
  const int run_groups = product.format.terms == kBlockTerms ? 2 : 1;
  const int header_bytes = product.format.header_bytes();
  const int group_bytes = product.format.bytes();
  Chains<kRows> chains(product.sums, product.resume);
  const std::byte* rows = product.rows;
  const std::byte* ahead = product.prefetch;
  const std::byte* ahead_end = ahead;
  const std::byte* end = product.columns + product.groups * group_bytes;
  for (const std::byte* run = product.columns; run < end; run += run_groups * group_bytes, rows += tile.run_bytes()) {
    ahead_end += run_groups * product.prefetch_bytes;
#pragma nounroll
    for (; ahead < ahead_end; ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
    tile.multiply(rows,
                  {{run + header_bytes, run + run_groups * header_bytes}, {run, run + (run_groups - 1) * group_bytes}},
                  chains);
  }
  chains.finish();
}

template <class Reader, class Arithmetic, int kRows>
void multiply_compact(const CompactProduct& source) {
  const CompactProduct product = source;  // a copy, which the stores cannot alias
  const RunTile<Reader, Arithmetic, kRows> tile(Reader(*product.format), product.format->groups);
  Chains<kRows, kLanes == 16 || kRows == 1> chains(product.sums, /*resume=*/false);
  const std::byte* rows = product.rows;
  // The factors are read a batch before their codes.
  constexpr int kLeadBytes = kBatchRuns * Reader::kRunBytes;
  const std::byte* ahead = product.pair + kLeadBytes;
  for (int done = 0; done < product.runs; done += kBatchRuns) {
    const int runs = std::min(kBatchRuns, product.runs - done);
    const OpenRuns batch(*product.format, product.pair, done, runs);
#pragma nounroll
    for (int run = 0; run < runs; ++run, rows += tile.run_bytes()) {
      const std::byte* lines = batch.lines(run);
#pragma nounroll
      while (ahead < lines + Reader::kRunBytes + kLeadBytes) {
        fetch_code_lines<kCodeLineBytes>(ahead, /*by_windows=*/true);
      }
      tile.multiply(rows, {{lines, lines}, {batch.header(run, 0), batch.header(run, 1)}}, chains);
    }
  }
  chains.finish();
}

template <class Arithmetic, int... kIndices>
IntegerKernels expanded_kernels(std::integer_sequence<int, kIndices...> /*rows*/) {
  return {.row_block_bytes = kBlockTerms * sizeof(typename Arithmetic::Term),
          .max_rows = kMaxIntegerRows,
          .multiply = {nullptr, &multiply_expanded<Arithmetic, kIndices + 1>...},
          .pack_row = &quantize_row<Arithmetic>};
}

// Products of up to kRows rows read the codes as they are held. Each such kernel takes time to compile, so there are
// few, and none for SSE2, which would gain least.
template <class Reader, class Arithmetic, int kRows = 2>
CompactKernels kernels_for_layout() {
  return []<int... kIndices>(std::integer_sequence<int, kIndices...> /*rows*/) -> CompactKernels {
    return {&expand_runs<Reader>,
            expanded_kernels<Arithmetic>(std::make_integer_sequence<int, kMaxIntegerRows>()),
            {nullptr, &multiply_compact<Reader, Arithmetic, kIndices + 1>...}};
  }(std::make_integer_sequence<int, HWY_TARGET == HWY_SSE2 ? 0 : kRows>());
}

// SmallBytes serves the layouts whose codes lie so near their zero that half of a group's products sum to 16 bits.
template <class Bytes, class SmallBytes>
CompactKernelTable compact_kernels_with() {
  return {kernels_for_layout<CodeReader<2>, SmallBytes>(),
          kernels_for_layout<CodeReader<3>, SmallBytes>(),
          kernels_for_layout<CodeReader<4>, SmallBytes, kMaxIntegerRows>(),
          kernels_for_layout<CodeReader<5>, SmallBytes>(),
          kernels_for_layout<CodeReader<6>, SmallBytes>(),
          kernels_for_layout<CodeReader<8>, Bytes>(),
          kernels_for_layout<CodeReader<4, true>, SmallBytes, kMaxIntegerRows>(),
          kernels_for_layout<CodeReader<4, true>, Bytes>()};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
