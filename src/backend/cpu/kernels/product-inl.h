// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_PRODUCT_INL_H
#undef ESTAFET_CPU_PRODUCT_INL_H
#else
#define ESTAFET_CPU_PRODUCT_INL_H
#endif

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/arithmetic-inl.h"
#include "backend/cpu/kernels/fetch-inl.h"
#include "backend/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// The other quarter holds a line of weights and the broadcast terms.
inline constexpr int kSumRegisters = kRegisters * 3 / 4;
inline constexpr int kPanelVectors = kPanelColumns / kLanes;
inline constexpr int kTileRows = std::min(kMaxTileRows, kSumRegisters / kPanelVectors);

// The sums of kRows rows and kPanels panels. Every loop over them is unrolled, so they stay in registers.
template <class Arithmetic, int kRows, int kPanels>
struct RegisterTile {
  static constexpr int kVectors = kPanels * kPanelVectors;
  static constexpr int kRowBlockBytes = kBlockTerms * Arithmetic::kRowTermBytes;

  Floats sums[kRows][kVectors];

  HWY_INLINE void start(const float* memory, int64_t stride, bool resume) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = resume ? hn::LoadU(kFloats, memory + row * stride + v * kLanes) : hn::Zero(kFloats);
      }
    }
  }

  HWY_INLINE void add_pass(const std::byte* rows, const Floats (&words)[kVectors], int pass) {
    Floats columns[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) columns[v] = Arithmetic::decode(words[v], pass);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const std::byte* word = rows + row * kRowBlockBytes + pass * kWordBytes;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = Arithmetic::multiply_add_word(word, row, columns[v], sums[row][v]);
      }
    }
  }

  HWY_INLINE void add_line(const std::byte* rows, const std::byte* const* panels, int64_t line_offset) {
#pragma unroll
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      // If no registers are free to keep the line between passes, loading it again is cheaper than spilling sums.
      if (pass > 0 && kRows * kVectors + 2 * kVectors + 2 > kRegisters) line_offset = opaque(line_offset);
      Floats words[kVectors];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        words[v] = load_words(panels[v / kPanelVectors] + line_offset + v % kPanelVectors * kLanes * kWordBytes);
      }
      add_pass(rows, words, pass);
    }
  }

  HWY_INLINE void store(float* memory, int64_t stride) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[row][v], kFloats, memory + row * stride + v * kLanes);
    }
  }
};

template <class Arithmetic, int kRows>
void multiply(const TileProduct& product) {
  // Both panels at once if their sums and lines leave two registers free.
  constexpr int kPanels = 2 * kPanelVectors * (kRows + 1) + 2 <= kRegisters ? 2 : 1;
  constexpr int64_t kBlockBytes = block_bytes(Arithmetic::kPanelType);
  using Tile = RegisterTile<Arithmetic, kRows, kPanels>;
  const int64_t prefetch_bytes = product.prefetch_bytes;
  const bool by_windows = product.by_windows;

#pragma nounroll
  for (int panel = 0; panel < 2; panel += kPanels) {
    float* sums = product.sums + panel * kPanelColumns;
    const std::byte* const panels[] = {product.columns.panels[panel], product.columns.panels[1]};
    const std::byte* const fetched[] = {product.prefetch.panels[panel], product.prefetch.panels[1]};
    Tile tile;
    tile.start(sums, product.sums_stride, product.resume);
    for (int block = 0; block < product.blocks; ++block) {
      const std::byte* rows = product.rows + block * kRows * Tile::kRowBlockBytes;
      int64_t ahead = product.prefetch.offset_of(block);
      int64_t offset = product.columns.offset_of(block);
#pragma nounroll
      for (int64_t line = 0; line < kBlockBytes; line += kLineBytes) {
        if (line < prefetch_bytes) {
          if (kLanes == 16 && by_windows) {
            fetch_line_pair(fetched[0] + ahead, /*by_windows=*/true);
          } else {
#pragma unroll
            for (int i = 0; i < kPanels; ++i) fetch_line(fetched[i] + ahead);
          }
          ahead += product.prefetch.line_stride;
        }
        tile.add_line(rows, panels, offset);
        offset += product.columns.line_stride;
        rows += Arithmetic::kPasses * kWordBytes;
      }
    }
    tile.store(sums, product.sums_stride);
  }
}

template <class Arithmetic>
void pack_row(const RowToPack& source) {
  const RowToPack row = source;  // a copy, which the stores cannot alias
  const Floats factor = hn::Set(kFloats, row.factor);
  std::byte* block = row.packed;
  for (int first = 0; first < row.count; first += kBlockTerms, block += row.block_stride) {
    for (int lane = 0; lane < kBlockTerms; lane += kLanes) {
      const int i = std::min(first + lane, row.count);
      Floats terms = hn::Mul(load_up_to(row.values + i, row.count - i), factor);
      if (row.gains != nullptr) terms = hn::Mul(terms, load_up_to(row.gains + i, row.count - i));
      Arithmetic::store_terms(terms, block + lane * Arithmetic::kRowTermBytes);
    }
  }
}

// A lane's total takes the positions that are equal modulo the lanes, in order, however many blocks a call has.
template <class Arithmetic>
void fold_softmax(const SoftmaxSpan& source) {
  constexpr int kRowBlockBytes = kBlockTerms * Arithmetic::kRowTermBytes;
  const SoftmaxSpan span = source;  // a copy, which the stores cannot alias
  // The rows' maxima are raised first, so that one exponential gives a whole vector of their factors.
  float rescales[kMaxLanes] = {};
  for (int row = 0; row < span.rows; ++row) {
    const float* scores = span.scores + row * span.scores_stride;
    Floats maxima = hn::Set(kFloats, span.maxima[row]);
    for (int i = 0; i < span.blocks * kBlockTerms; i += kLanes) {
      maxima = hn::Max(maxima, hn::LoadU(kFloats, scores + i));
    }
    const float maximum = hn::ReduceMax(kFloats, maxima);
    rescales[row] = std::exchange(span.maxima[row], maximum) - maximum;
  }
  for (int row = 0; row < span.rows; row += kLanes) {
    hn::StoreU(power_of_two(hn::LoadU(kFloats, rescales + row)), kFloats, rescales + row);
  }
  for (int row = 0; row < span.rows; ++row) {
    const Floats rescale = hn::Set(kFloats, rescales[row]);
    float* sums = span.sums + row * span.sums_stride;
    for (int i = 0; i < span.sums_stride; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, sums + i), rescale), kFloats, sums + i);
    }
    const Floats maximum = hn::Set(kFloats, span.maxima[row]);
    Floats totals = hn::Mul(hn::LoadU(kFloats, span.totals + row * kMaxLanes), rescale);
    for (int block = 0; block < span.blocks; ++block) {
      const float* scores = span.scores + row * span.scores_stride + block * kBlockTerms;
      std::byte* packed = span.weights + (block * span.rows + row) * kRowBlockBytes;
      for (int lane = 0; lane < kBlockTerms; lane += kLanes) {
        const Floats weights = power_of_two(hn::Sub(hn::LoadU(kFloats, scores + lane), maximum));
        totals = hn::Add(totals, weights);
        Arithmetic::store_terms(weights, packed + lane * Arithmetic::kRowTermBytes);
      }
    }
    hn::StoreU(totals, kFloats, span.totals + row * kMaxLanes);
  }
}

template <class Arithmetic>
double run_at_peak(int64_t rounds) {
  Floats operand = hn::Set(kFloats, 1e-3F);
  Floats sums[kSumRegisters];
#pragma unroll
  for (Floats& sum : sums) {
    sum = operand;
    hide_from_optimizer(sum);
  }
  for (int64_t round = 0; round < rounds; ++round) {
#pragma unroll
    for (Floats& sum : sums) {
      hide_from_optimizer(operand);
      sum = Arithmetic::multiply_add(operand, operand, sum);
    }
  }
#pragma unroll
  for (Floats& sum : sums) hide_from_optimizer(sum);
  constexpr int kTermsPerRound = kSumRegisters * kLanes * kWordBytes / Arithmetic::kRowTermBytes;
  return 2.0 * kTermsPerRound * static_cast<double>(rounds);
}

template <class Arithmetic, int... kIndices>
ProductKernels product_kernels(std::integer_sequence<int, kIndices...> /*rows*/) {
  return {.panel_dtype = Arithmetic::kPanelType,
          .row_block_bytes = kBlockTerms * Arithmetic::kRowTermBytes,
          .max_rows = kTileRows,
          .multiply = {nullptr, &multiply<Arithmetic, kIndices + 1>...},
          .pack_row = &pack_row<Arithmetic>,
          .fold_softmax = &fold_softmax<Arithmetic>,
          .run_at_peak = &run_at_peak<Arithmetic>};
}

template <class Arithmetic>
ProductKernels product_kernels() {
  return product_kernels<Arithmetic>(std::make_integer_sequence<int, kTileRows>());
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
