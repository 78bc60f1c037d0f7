#include "backend/cpu/linear.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace estafet::cpu {
namespace {

// A band is the rows that take a pair of panels together. Its packed rows should stay in the second-level cache.
constexpr int64_t kBandBytes = int64_t{512} * 1024;
constexpr int kMinBandRows = 48;
constexpr int kMaxBandRows = 288;
// A stretch is the blocks that all of a band's tiles take in turn, while the next is fetched. Few tiles wait for
// memory, so both should fit the first-level cache. Many tiles gain more from fewer calls.
constexpr int kFewTiles = 4;
constexpr int kShortStretchBlocks = 16;
constexpr int kLongStretchBlocks = 32;
constexpr int kMaxFetchingTiles = 8;

// One product, as tasks of one band and one pair of panels. Consecutive tasks read consecutive weights.
class LinearProduct {
 public:
  LinearProduct(const Machine& machine, Scratch& scratch, const PackedLinear& weights, Tensor output, bool accumulate)
      : kernels_(machine.kernels()),
        products_(machine.products_for(weights.dtype)),
        weights_(weights),
        output_(output),
        accumulate_(accumulate),
        row_bytes_(int64_t{weights.blocks()} * products_.row_block_bytes),
        packed_(scratch.reserve<std::byte>(output.rows * row_bytes_)),
        tiles_(output.rows, products_.max_rows),
        bands_(tiles_.count(), band_rows() / products_.max_rows),
        stretches_(weights.blocks(), tiles_.count() <= kFewTiles ? kShortStretchBlocks : kLongStretchBlocks) {}

  int tiles() const { return tiles_.count(); }
  int tasks() const { return bands_.count() * weights_.pairs(); }

  void pack_tile(int tile, Tensor input, const NormWeights* norm) const {
    const Range rows = tiles_[tile];
    for (int row = rows.begin; row < rows.end; ++row) {
      const float* values = input.data + row * input.stride;
      products_.pack_row({.values = values,
                          .count = input.columns,
                          .factor = norm != nullptr ? kernels_.inverse_rms(values, input.columns, norm->epsilon) : 1,
                          .gains = norm != nullptr ? norm->gains.data() : nullptr,
                          .packed = packed_block(rows, 0) + (row - rows.begin) * products_.row_block_bytes,
                          .block_stride = rows.size() * products_.row_block_bytes});
    }
  }

  void run_task(int task) const {
    const int pair = task % weights_.pairs();
    const Range band = bands_[task / weights_.pairs()];
    const int first_row = tiles_[band.begin].begin;
    // The tiles share the fetching of the next stretch, so that memory is busy all the time.
    const int fetching_tiles = std::min<int>(std::bit_floor(static_cast<unsigned>(band.size())), kMaxFetchingTiles);
    const int64_t fetch_bytes = block_bytes(weights_.dtype) / fetching_tiles;
    alignas(kLineBytes) std::array<float, kMaxBandRows * kTileColumns> sums;

    for (int stretch = 0; stretch < stretches_.count(); ++stretch) {
      const Range blocks = stretches_[stretch];
      const bool last = stretch + 1 == stretches_.count();
      const PanelPair columns = panels_at(pair, blocks.begin);
      const PanelPair next = last ? panels_at((pair + 1) % weights_.pairs(), 0) : panels_at(pair, blocks.end);
      for (int turn = 0; turn < band.size(); ++turn) {
        const Range rows = tiles_[band.begin + turn];
        float* tile_sums = sums.data() + (rows.begin - first_row) * kTileColumns;
        const int64_t share = turn * blocks.size() * fetch_bytes;
        if (last) prefetch_output(rows, pair);
        products_.multiply[rows.size()]({.rows = packed_block(rows, blocks.begin),
                                         .columns = columns,
                                         .blocks = blocks.size(),
                                         .sums = tile_sums,
                                         .sums_stride = kTileColumns,
                                         .resume = stretch > 0,
                                         .prefetch = {{next.panels[0] + share, next.panels[1] + share}, fetch_bytes},
                                         .prefetch_bytes = turn < fetching_tiles ? fetch_bytes : 0});
        if (last) store(tile_sums, rows, pair);
      }
    }
  }

 private:
  int band_rows() const {
    return static_cast<int>(std::clamp<int64_t>(kBandBytes / row_bytes_, kMinBandRows, kMaxBandRows));
  }

  std::byte* packed_block(Range rows, int64_t block) const {
    return packed_ + rows.begin * row_bytes_ + block * rows.size() * products_.row_block_bytes;
  }

  PanelPair panels_at(int pair, int block) const {
    const std::byte* first = weights_.panel(2 * pair) + block * block_bytes(weights_.dtype);
    return {{first, first + weights_.panel_bytes()}, block_bytes(weights_.dtype)};
  }

  float* output_at(int row, int pair) const {
    return output_.data + row * output_.stride + pair * weights_.outputs_per_pair();
  }

  void prefetch_output(Range rows, int pair) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      __builtin_prefetch(output_at(row, pair), 1);
      if (!weights_.gated) __builtin_prefetch(output_at(row, pair) + kPanelColumns, 1);
    }
  }

  void store(const float* sums, Range rows, int pair) const {
    const int width = weights_.outputs_per_pair();
    kernels_.store_tile({.sums = sums,
                         .rows = rows.size(),
                         .biases = weights_.biases.empty() ? nullptr : &weights_.biases[pair * kTileColumns],
                         .gated = weights_.gated,
                         .accumulate = accumulate_,
                         .output = output_at(rows.begin, pair),
                         .output_stride = output_.stride,
                         .columns = std::min(width, weights_.outputs - pair * width)});
  }

  const Kernels& kernels_;
  const ProductKernels& products_;
  const PackedLinear& weights_;
  Tensor output_;
  bool accumulate_;
  int64_t row_bytes_;
  std::byte* packed_;
  EvenSplit tiles_;      // of rows
  EvenSplit bands_;      // of tiles
  EvenSplit stretches_;  // of blocks
};

}  // namespace

void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == weights.inputs && output.columns == weights.outputs);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == input.columns);
  const LinearProduct product(machine, scratch, weights, output, accumulate);
  machine.pool.run(product.tiles(), [&](int tile, int /*thread*/) { product.pack_tile(tile, input, norm); });
  machine.pool.run(product.tasks(), [&](int task, int /*thread*/) { product.run_task(task); });
}

}  // namespace estafet::cpu
