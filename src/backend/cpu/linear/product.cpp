#include "backend/cpu/linear/product.h"

#include <algorithm>
#include <array>
#include <vector>

namespace estafet::cpu {
namespace {

// A band is the rows that take a pair of panels together. Its packed rows should stay in the second-level cache.
constexpr int kMinBandRows = 48;
// Each band expands the weights anew, which costs more than rows that come from the third-level cache.
constexpr int kMinExpandingBandRows = 144;
constexpr int kMaxBandRows = 288;
// A stretch is the blocks that all of a band's tiles take in turn, while the next is fetched. Longer ones need fewer
// calls, but nothing fetches a thread's first, and few tiles spend much of their time waiting for memory.
constexpr int kFewTiles = 4;
constexpr int64_t kShortStretchBytes = int64_t{32} * 1024;
constexpr int kLongStretchesInCache = 8;
constexpr int kWidenedBlocks = 16;
// Expanded, they should fit the first-level cache.
constexpr int kExpandedRuns = 16;
constexpr int kMaxFetchingTiles = 8;
// A lone tile reads plain panels fastest this far behind its fetches.
constexpr int64_t kFetchDistance = 8192;
// With more rows, the arithmetic holds the processor's own fetching back.
constexpr int kMaxUnaidedRows = 4;

// With float32 as the dtype, activations are not rounded, so codes are widened as FP8's always are.
const IntegerKernels* integer_kernels_for(const Machine& machine, const PackedMatrix& weights) {
  if (!weights.format || weights.format->codes == Codes::kFloat8 || machine.dtype == DType::kFloat32) return nullptr;
  if (weights.needs_expanding()) return &machine.compact(weights.compact->layout).expanded;
  return &machine.quantized().for_codes(weights.format->codes);
}

// To integer kernels, a block is a group.
int product_blocks(const Machine& machine, const PackedMatrix& weights) {
  return integer_kernels_for(machine, weights) != nullptr ? weights.groups() : weights.blocks();
}

int packed_block_bytes(const Machine& machine, const PackedMatrix& weights) {
  const IntegerKernels* integers = integer_kernels_for(machine, weights);
  return integers != nullptr ? integers->row_group_bytes(*weights.format)
                             : machine.products_for(weights.dtype).row_block_bytes;
}

// Panels whose lines alternate from `first` on, in blocks of `bytes` each.
PanelPair in_turns(const std::byte* first, int64_t bytes) {
  return {.panels = {first, first + kLineBytes}, .block_stride = 2 * bytes, .line_stride = 2 * kLineBytes};
}

// `values` in the order of the matrix's terms.
const float* in_term_order(const float* values, const PackedMatrix& weights, std::vector<float>& sorted) {
  if (!weights.order || values == nullptr) return values;
  sorted.resize(weights.inputs);
  std::ranges::transform(*weights.order, sorted.begin(), [values](int32_t input) { return values[input]; });
  return sorted.data();
}

}  // namespace

int64_t LinearProduct::packed_bytes(const Machine& machine, const PackedMatrix& weights, int rows) {
  return round_up<int64_t>(int64_t{rows} * product_blocks(machine, weights) * packed_block_bytes(machine, weights),
                           kLineBytes);
}

LinearProduct::LinearProduct(const Machine& machine, const PackedMatrix& weights, std::byte* packed, Tensor output,
                             bool accumulate)
    : machine_(machine),
      products_(machine.products_for(weights.dtype)),
      integers_(integer_kernels_for(machine, weights)),
      weights_(weights),
      output_(output),
      accumulate_(accumulate),
      row_block_bytes_(packed_block_bytes(machine, weights)),
      row_bytes_(int64_t{blocks()} * row_block_bytes_),
      packed_(packed),
      tiles_(output.rows, tile_rows()),
      bands_(tiles_.count(), band_rows() / tile_rows()),
      stretches_(blocks() / blocks_per_step(), stretch_blocks() / blocks_per_step()) {}

void LinearProduct::pack_tile(int tile, Tensor input, const NormWeights* norm, const int* input_rows) const {
  const Range rows = tiles_[tile];
  const int piece_bytes = integers_ != nullptr ? integers_->row_block_bytes : row_block_bytes_;
  std::vector<float> sorted_gains;
  std::vector<float> sorted_values;
  const float* gains = in_term_order(norm != nullptr ? norm->gains.data() : nullptr, weights_, sorted_gains);
  for (int row = rows.begin; row < rows.end; ++row) {
    const float* values = input.row(input_rows != nullptr ? input_rows[row] : row);
    const RowToPack source{
        .values = in_term_order(values, weights_, sorted_values),
        .count = input.columns,
        .factor = norm != nullptr ? machine_.kernels().inverse_rms(values, input.columns, norm->epsilon) : 1,
        .gains = gains,
        .packed = packed_block(rows, 0) + (row - rows.begin) * piece_bytes,
        .block_stride = rows.size() * piece_bytes};
    if (integers_ != nullptr) {
      integers_->pack_row(source, *weights_.format);
    } else if (weights_.format && weights_.format->mixed) {
      machine_.quantized().pack_mixed_row(source, *weights_.format);
    } else {
      products_.pack_row(source);
    }
  }
}

void LinearProduct::run_task(int task) const {
  const int pair = task % weights_.pairs();
  const Range band = bands_[task / weights_.pairs()];
  const int first_row = tiles_[band.begin].begin;
  // The tiles share the fetching of the next stretch, so that memory is busy all the time.
  const int sharers = std::min(band.size(), kMaxFetchingTiles);
  const bool unaided = machine_.unaided_sweeps && output_.rows <= kMaxUnaidedRows && !weights_.needs_expanding();
  const int fetching_tiles = unaided ? 0 : sharers;
  const int64_t fetch_bytes = round_up<int64_t>(ceil_div<int64_t>(fetched_block_bytes(), sharers), kLineBytes);
  alignas(kLineBytes) std::array<float, kMaxBandRows * kTileColumns> sums;
  alignas(kLineBytes) std::array<std::byte, 2 * kWidenedBlocks * block_bytes(DType::kFloat32)> widened;
  alignas(kLineBytes) std::array<std::byte, kExpandedRuns * kMaxExpandedRunBytes> expanded;
  if (run_unexpanded(pair, sums.data())) return;

  for (int index = 0; index < stretches_.count(); ++index) {
    const Stretch stretch = open_stretch(pair, stretches_[index], expanded.data(), widened.data());
    const bool last = index + 1 == stretches_.count();
    for (int turn = 0; turn < band.size(); ++turn) {
      const Range rows = tiles_[band.begin + turn];
      float* tile_sums = sums.data() + (rows.begin - first_row) * kTileColumns;
      if (last) prefetch_output(rows, pair);
      multiply(rows, stretch, tile_sums, turn, turn < fetching_tiles ? fetch_bytes : 0);
      if (last) store(tile_sums, rows, pair);
    }
  }
}

// False if the rows are too many for that.
bool LinearProduct::run_unexpanded(int pair, float* sums) const {
  if (!weights_.needs_expanding() || integers_ == nullptr || tiles_.count() > 1) return false;
  const auto kernel = machine_.compact(weights_.compact->layout).multiply[output_.rows];
  if (kernel == nullptr) return false;
  const Range rows{0, output_.rows};
  prefetch_output(rows, pair);
  kernel({&*weights_.compact, packed_, weights_.pair(pair), weights_.inputs / kRunTerms, sums});
  store(sums, rows, pair);
  return true;
}

int LinearProduct::blocks() const { return product_blocks(machine_, weights_); }
int LinearProduct::tile_rows() const { return integers_ != nullptr ? integers_->max_rows : products_.max_rows; }

int LinearProduct::band_rows() const {
  const int least = weights_.needs_expanding() ? kMinExpandingBandRows : kMinBandRows;
  return static_cast<int>(std::clamp<int64_t>(machine_.second_level_bytes / 2 / row_bytes_, least, kMaxBandRows));
}

int LinearProduct::blocks_per_step() const {
  if (!weights_.needs_expanding()) return 1;
  return kRunTerms / (integers_ != nullptr ? weights_.format->terms : kBlockTerms);
}

int LinearProduct::stretch_blocks() const {
  if (weights_.format && integers_ == nullptr) return kWidenedBlocks;
  if (weights_.needs_expanding()) return kExpandedRuns * blocks_per_step();
  if (tiles_.count() == 1 && integers_ == nullptr) return blocks();
  const int64_t long_bytes = std::max(machine_.second_level_bytes / kLongStretchesInCache, kShortStretchBytes);
  const int64_t bytes = tiles_.count() <= kFewTiles ? kShortStretchBytes : long_bytes;
  return static_cast<int>(bytes * blocks() / weights_.pair_bytes());
}

// Widening does its own fetching.
int64_t LinearProduct::fetched_block_bytes() const {
  if (integers_ != nullptr) return ceil_div<int64_t>(weights_.pair_bytes(), blocks());
  return weights_.format ? 0 : block_bytes(weights_.dtype);
}

std::byte* LinearProduct::packed_block(Range rows, int64_t block) const {
  return packed_ + rows.begin * row_bytes_ + block * rows.size() * row_block_bytes_;
}

PanelPair LinearProduct::panels_at(int pair, int block) const {
  if (integers_ != nullptr) return {{weights_.pair(pair) + int64_t{block} * weights_.format->bytes()}};
  const int64_t bytes = block_bytes(weights_.dtype);
  return in_turns(weights_.pair(pair) + 2 * block * bytes, bytes);
}

LinearProduct::Stretch LinearProduct::open_stretch(int pair, Range steps, std::byte* expanded,
                                                   std::byte* widened) const {
  const Range range{steps.begin * blocks_per_step(), steps.end * blocks_per_step()};
  const bool expands = weights_.needs_expanding();
  if (expands) {
    const CompactFormat& format = *weights_.compact;
    machine_.compact(format.layout).expand({&format, weights_.pair(pair), steps.begin, steps.size(), expanded});
    if (integers_ != nullptr) {
      return {range, {{expanded}}, weights_.pair(pair) + format.offset_of(steps.end * kRunTerms)};
    }
  }
  if (weights_.format && integers_ == nullptr) {
    const DType dtype = weights_.dtype;
    machine_.quantized().widen_blocks({expands ? expanded : weights_.pair(pair), *weights_.format,
                                       expands ? 0 : range.begin, range.size(), dtype, widened});
    const PanelPair columns{{widened, widened + range.size() * block_bytes(dtype)}, block_bytes(dtype)};
    return {range, columns, widened};
  }
  const PanelPair columns = panels_at(pair, range.begin);
  const std::byte* next =
      tiles_.count() == 1 ? columns.panels[0] + kFetchDistance : panels_at(pair, range.end).panels[0];
  return {range, columns, next};
}

void LinearProduct::multiply(Range rows, const Stretch& stretch, float* sums, int turn, int64_t fetch_bytes) const {
  const auto& [range, columns, next] = stretch;
  const int64_t share = turn * range.size() * fetch_bytes;
  if (integers_ != nullptr) {
    integers_->multiply[rows.size()](
        {.rows = packed_block(rows, range.begin),
         .columns = columns.panels[0],
         .format = *weights_.format,
         .groups = range.size(),
         .sums = sums,
         .resume = range.begin > 0,
         .prefetch = tiles_.count() > 1 || weights_.needs_expanding() ? next + share : nullptr,
         .prefetch_bytes = fetch_bytes});
    return;
  }
  products_.multiply[rows.size()]({.rows = packed_block(rows, range.begin),
                                   .columns = columns,
                                   .blocks = range.size(),
                                   .sums = sums,
                                   .sums_stride = kTileColumns,
                                   .resume = range.begin > 0,
                                   .prefetch = in_turns(next + 2 * share, fetch_bytes),
                                   .prefetch_bytes = fetch_bytes});
}

float* LinearProduct::output_at(int row, int pair) const {
  return output_.row(row) + pair * weights_.outputs_per_pair();
}

void LinearProduct::prefetch_output(Range rows, int pair) const {
  for (int row = rows.begin; row < rows.end; ++row) {
    __builtin_prefetch(output_at(row, pair), 1);
    if (!weights_.gated) __builtin_prefetch(output_at(row, pair) + kPanelColumns, 1);
  }
}

void LinearProduct::store(const float* sums, Range rows, int pair) const {
  const int width = weights_.outputs_per_pair();
  machine_.kernels().store_tile({.sums = sums,
                                 .rows = rows.size(),
                                 .biases = weights_.biases.empty() ? nullptr : &weights_.biases[pair * kTileColumns],
                                 .gating = weights_.gated ? &weights_.gating : nullptr,
                                 .accumulate = accumulate_,
                                 .output = output_at(rows.begin, pair),
                                 .output_stride = output_.stride,
                                 .columns = std::min(width, weights_.outputs - pair * width),
                                 .activation = weights_.activation,
                                 .curve = &weights_.gating});
}

}  // namespace estafet::cpu
