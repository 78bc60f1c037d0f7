// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_AMX_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_AMX_PRODUCT_INL_H
#undef ESTAFET_CPU_AMX_PRODUCT_INL_H
#else
#define ESTAFET_CPU_AMX_PRODUCT_INL_H
#endif

#include <cstring>
#include <utility>

#include "backend/cpu/amx/tiles-inl.h"
#include "backend/cpu/kernels/fetch-inl.h"

// Products of bfloat16 on AMX. A step is two blocks, which fill a register.

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

inline constexpr int kStepBlocks = 2;
inline constexpr int kLinesInBlock = amx::kRegisterRows / kStepBlocks;

// A step of both panels that has only one of its blocks. What lies beside that block may be anything, or not mapped.
struct HalfStep {
  alignas(kLineBytes) std::byte lines[2][amx::kRegisterRows][kLineBytes];

  HWY_NOINLINE HalfStep(const PanelPair& columns, int block, int half) {
    for (int panel = 0; panel < 2; ++panel) {
      const std::byte* line = columns.panels[panel] + block * columns.block_stride;
      for (int i = 0; i < kLinesInBlock; ++i, line += columns.line_stride) {
        std::memcpy(lines[panel][half * kLinesInBlock + i], line, kLineBytes);
        std::memset(lines[panel][(1 - half) * kLinesInBlock + i], 0, kLineBytes);
      }
    }
  }
};

HWY_INLINE void fetch_with_block(const TileProduct& product, int block) {
  int64_t ahead = product.prefetch.offset_of(block);
#pragma nounroll
  for (int64_t done = 0; done < product.prefetch_bytes; done += kLineBytes, ahead += product.prefetch.line_stride) {
    if (product.by_windows) {
      fetch_line_pair(product.prefetch.panels[0] + ahead, /*by_windows=*/true);
    } else {
      __builtin_prefetch(product.prefetch.panels[0] + ahead, 0, 2);
      __builtin_prefetch(product.prefetch.panels[1] + ahead, 0, 2);
    }
  }
}

template <class Tiles>
HWY_NOINLINE void multiply_steps(const TileProduct& source, int row_count) {
  constexpr TileTerms kTerms = TileTerms::kBFloat16;
  const TileProduct product = source;  // a copy, which the stores cannot alias
  const PanelPair& columns = product.columns;
  const TileSquare<Tiles> square(row_count, kLineBytes);
  product.resume ? square.load(product.sums, product.sums_stride) : square.zero();
  const std::byte* rows = product.rows;
  for (int block = -(product.first_block % kStepBlocks); block < product.blocks; block += kStepBlocks) {
    if (HWY_LIKELY(block >= 0 && block + 1 < product.blocks)) {
      fetch_with_block(product, block);
      fetch_with_block(product, block + 1);
      const int64_t offset = block * columns.block_stride;
      square.template add_step<kTerms>(rows, columns.panels[0] + offset, columns.panels[1] + offset,
                                       columns.line_stride);
    } else {
      const int half = block < 0 ? 1 : 0;
      fetch_with_block(product, block + half);
      const HalfStep step(source.columns, block + half, half);
      square.template add_step<kTerms>(rows, step.lines[0][0], step.lines[1][0], kLineBytes);
    }
    rows += row_count * kLineBytes;
  }
  square.store(product.sums, product.sums_stride);
}

template <class Tiles, int kRows>
void multiply_steps_of(const TileProduct& product) {
  multiply_steps<Tiles>(product, kRows);
}

template <class Tiles>
void pack_steps(const RowToPack& source) {
  const RowToPack row = source;  // a copy, which the stores cannot alias
  const auto block_at = [&](int first) HWY_ATTR {
    const int i = std::min(first, row.count);
    const Floats terms = hn::Mul(load_up_to(row.values + i, row.count - i), hn::Set(kFloats, row.factor));
    return row.gains != nullptr ? hn::Mul(terms, load_up_to(row.gains + i, row.count - i)) : terms;
  };
  std::byte* step = row.packed;
  for (int first = 0; first < row.count; first += kStepBlocks * kBlockTerms, step += row.block_stride) {
    Tiles::store_terms(block_at(first), block_at(first + kBlockTerms), step);
  }
}

// Raises each row's maximum to its scores, and gives the factor by which that shrinks the earlier weights.
HWY_INLINE void raise_maxima(const SoftmaxSpan& span, float* rescales) {
  for (int row = 0; row < span.rows; ++row) {
    const float* scores = span.scores + row * span.scores_stride;
    Floats maxima = hn::Set(kFloats, span.maxima[row]);
    for (int block = 0; block < span.blocks; ++block) {
      maxima = hn::Max(maxima, hn::LoadU(kFloats, scores + block * kBlockTerms));
    }
    const float maximum = hn::ReduceMax(kFloats, maxima);
    rescales[row] = std::exchange(span.maxima[row], maximum) - maximum;
  }
  for (int row = 0; row < span.rows; row += kLanes) {
    hn::StoreU(power_of_two(hn::LoadU(kFloats, rescales + row)), kFloats, rescales + row);
  }
}

// A block that a step lacks gets the weight of masked tokens.
template <class Tiles>
void fold_softmax_to_steps(const SoftmaxSpan& source) {
  const SoftmaxSpan span = source;  // a copy, which the stores cannot alias
  float rescales[kMaxProductRows] = {};
  raise_maxima(span, rescales);
  for (int row = 0; row < span.rows; ++row) {
    const Floats rescale = hn::Set(kFloats, rescales[row]);
    float* sums = span.sums + row * span.sums_stride;
    for (int i = 0; i < span.sums_stride; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, sums + i), rescale), kFloats, sums + i);
    }
    const float* scores = span.scores + row * span.scores_stride;
    const Floats maximum = hn::Set(kFloats, span.maxima[row]);
    const auto weights_of = [&](int block) HWY_ATTR {
      if (block < 0 || block >= span.blocks) return hn::Zero(kFloats);
      return power_of_two(hn::Sub(hn::LoadU(kFloats, scores + block * kBlockTerms), maximum));
    };
    Floats totals = hn::Mul(hn::LoadU(kFloats, span.totals + row * kMaxLanes), rescale);
    std::byte* step = span.weights + row * kLineBytes;
    for (int block = -(span.first_block % kStepBlocks); block < span.blocks; block += kStepBlocks) {
      const Floats first = weights_of(block);
      const Floats second = weights_of(block + 1);
      totals = hn::Add(hn::Add(totals, first), second);
      Tiles::store_terms(first, second, std::exchange(step, step + span.rows * kLineBytes));
    }
    hn::StoreU(totals, kFloats, span.totals + row * kMaxLanes);
  }
}

template <class Tiles, int... kIndices>
ProductKernels step_kernels(std::integer_sequence<int, kIndices...> /*rows*/) {
  return {.panel_dtype = DType::kBFloat16,
          .row_block_bytes = kLineBytes / kStepBlocks,
          .max_rows = kMaxProductRows,
          .multiply = {nullptr, &multiply_steps_of<Tiles, kIndices + 1>...},
          .pack_row = &pack_steps<Tiles>,
          .fold_softmax = &fold_softmax_to_steps<Tiles>,
          .run_at_peak = &TileSquare<Tiles>::template run_at_peak<TileTerms::kBFloat16>,
          .step_blocks = kStepBlocks};
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
