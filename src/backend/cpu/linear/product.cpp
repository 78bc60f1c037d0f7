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
// A matrix unit is so fast that with fewer rows in a band it would wait for the weights. If the second-level cache
// cannot hold that many, a task takes each stretch of them through several pairs of panels.
constexpr int kMinMatrixBandRows = 128;
constexpr int kMaxTaskPairs = 8;
constexpr int kMinTasksPerThread = 2;
// For a matrix unit, one task packs so many rows. Their words for one integer group fill a cache line, which no two
// threads then write.
constexpr int kPackedPartRows = 4;
// Less is packed sooner than another thread could start on it.
constexpr int kMinPartElements = 4096;
// A group's sums take as long to leave a matrix unit as vectors take for about this many terms, over all rows.
constexpr int kMinMatrixGroupWork = 768;

// With float32 as the dtype, activations are not rounded, so codes are widened as FP8's always are.
const IntegerKernels* integer_kernels_for(const Machine& machine, const PackedMatrix& weights) {
  if (!weights.format || weights.format->codes == Codes::kFloat8 || machine.dtype == DType::kFloat32) return nullptr;
  if (weights.needs_expanding()) return &machine.compact(weights.compact->layout).expanded;
  return &machine.quantized().for_codes(weights.format->codes);
}

const MatrixUnitKernels* matrix_unit_for(const Machine& machine, const PackedMatrix& weights, int rows) {
  const MatrixUnitKernels& unit = machine.instructions.matrix_unit;
  if (unit.multiply == nullptr || integer_kernels_for(machine, weights) == nullptr) return nullptr;
  return std::min(rows, kMaxProductRows) * weights.format->terms >= kMinMatrixGroupWork ? &unit : nullptr;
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

int64_t packed_row_bytes(const Machine& machine, const PackedMatrix& weights) {
  if (integer_kernels_for(machine, weights) == nullptr) {
    return machine.products_for(weights.dtype).row_bytes(weights.blocks());
  }
  return int64_t{weights.groups()} * packed_block_bytes(machine, weights);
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
  return round_up<int64_t>(rows * packed_row_bytes(machine, weights), kLineBytes);
}

LinearProduct::LinearProduct(const Machine& machine, const PackedMatrix& weights, std::byte* packed, Tensor output,
                             bool accumulate, Addends addends)
    : machine_(machine),
      products_(machine.products_for(weights.dtype)),
      integers_(integer_kernels_for(machine, weights)),
      unit_(matrix_unit_for(machine, weights, output.rows)),
      weights_(weights),
      output_(output),
      accumulate_(accumulate),
      addends_(addends),
      row_block_bytes_(packed_block_bytes(machine, weights)),
      row_bytes_(packed_row_bytes(machine, weights)),
      packed_(packed),
      tiles_(output.rows, tile_rows()),
      bands_(tiles_.count(), band_rows() / tile_rows()),
      stretches_(ceil_div(blocks(), blocks_per_step()), ceil_div(stretch_blocks(), blocks_per_step())),
      part_rows_(part_rows()),
      tile_parts_(std::max(ceil_div(tiles_[0].size(), part_rows_), 1)),
      task_pairs_(task_pairs()),
      band_tasks_(ceil_div(weights.pairs(), task_pairs_)) {}

void LinearProduct::pack_tile(int index, Tensor input, const NormWeights* norm, const int* input_rows) const {
  const Range rows = tiles_[index / tile_parts_];
  const int first = rows.begin + index % tile_parts_ * part_rows_;
  const int end = std::min(first + part_rows_, rows.end);
  const int piece_bytes = integers_ != nullptr ? integers_->row_block_bytes : products_.step_bytes();
  std::vector<float> sorted_gains;
  std::vector<float> sorted_values;
  const float* gains = in_term_order(norm != nullptr ? norm->gains.data() : nullptr, weights_, sorted_gains);
  // Rows take turns within a tile, and the processor does not fetch ahead of such writes.
  if (bands_.count() > 1 && tile_parts_ == 1) {
    const std::byte* tile = packed_block(rows, 0);
    for (int64_t at = 0; at < rows.size() * row_bytes_; at += kLineBytes) __builtin_prefetch(tile + at, 1);
  }
  for (int row = first; row < end; ++row) {
    const float* values = input.row(input_rows != nullptr ? input_rows[row] : row);
    const RowToPack source{
        .values = in_term_order(values, weights_, sorted_values),
        .count = input.columns,
        .factor = norm != nullptr ? machine_.kernels().inverse_rms(values, input.columns, norm->epsilon) : 1,
        .gains = gains,
        .packed = packed_block(rows, 0) + (unit_ != nullptr ? 0 : (row - rows.begin) * piece_bytes),
        .block_stride = rows.size() * piece_bytes};
    if (unit_ != nullptr) {
      unit_->pack_row(*integers_, source, *weights_.format, row - rows.begin, rows.size());
    } else if (integers_ != nullptr) {
      integers_->pack_row(source, *weights_.format);
    } else if (weights_.format && weights_.format->mixed) {
      machine_.quantized().pack_mixed_row(source, *weights_.format);
    } else {
      products_.pack_row(source);
    }
  }
}

void LinearProduct::run_task(int task) const {
  const int first_pair = task % band_tasks_ * task_pairs_;
  const Range pairs{first_pair, std::min(first_pair + task_pairs_, weights_.pairs())};
  const Range band = bands_[task / band_tasks_];
  const int first_row = tiles_[band.begin].begin;
  // The tiles share the fetching of the next stretch, so that memory is busy all the time.
  const int sharers = std::min(band.size(), kMaxFetchingTiles);
  const bool unaided = machine_.unaided_sweeps && output_.rows <= kMaxUnaidedRows && !weights_.needs_expanding();
  const int fetching_tiles = unaided ? 0 : sharers;
  const int64_t fetch_bytes = round_up<int64_t>(ceil_div<int64_t>(fetched_block_bytes(), sharers), kLineBytes);
  alignas(kLineBytes) std::array<float, std::max(kMaxBandRows, kMaxTaskPairs * kMinMatrixBandRows) * kTileColumns> sums;
  alignas(kLineBytes) std::array<std::byte, 2 * kWidenedBlocks * block_bytes(DType::kFloat32)> widened;
  alignas(kLineBytes) std::array<std::byte, kExpandedRuns * kMaxExpandedRunBytes> expanded;
  if (run_unexpanded(first_pair, sums.data())) return;

  for (int index = 0; index < stretches_.count(); ++index) {
    const bool last = index + 1 == stretches_.count();
    for (int pair = pairs.begin; pair < pairs.end; ++pair) {
      Stretch stretch = open_stretch(pair, stretches_[index], expanded.data(), widened.data());
      if (pairs.size() > 1) stretch.next = stretch_after(pairs, pair, index);
      float* pair_sums = sums.data() + (pair - pairs.begin) * kMinMatrixBandRows * kTileColumns;
      for (int turn = 0; turn < band.size(); ++turn) {
        const Range rows = tiles_[band.begin + turn];
        float* tile_sums = pair_sums + (rows.begin - first_row) * kTileColumns;
        if (last) prefetch_output(rows, pair);
        multiply(rows, stretch, tile_sums, turn, turn < fetching_tiles ? fetch_bytes : 0);
        if (last) store(tile_sums, rows, pair);
      }
    }
  }
}

// Multiplies by compact codes as they are held. False, with nothing done, if no kernel does that for so many rows.
bool LinearProduct::run_unexpanded(int pair, float* sums) const {
  if (!weights_.needs_expanding() || integers_ == nullptr || unit_ != nullptr || tiles_.count() > 1) return false;
  const auto kernel = machine_.compact(weights_.compact->layout).multiply[output_.rows];
  if (kernel == nullptr) return false;
  const Range rows{0, output_.rows};
  prefetch_output(rows, pair);
  kernel({&*weights_.compact, packed_, weights_.pair(pair), weights_.inputs / kRunTerms, sums});
  store(sums, rows, pair);
  return true;
}

bool LinearProduct::on_matrix_unit() const {
  return integers_ != nullptr ? unit_ != nullptr : products_.on_matrix_unit();
}

int LinearProduct::blocks() const { return product_blocks(machine_, weights_); }

int LinearProduct::tile_rows() const {
  if (unit_ != nullptr) return kMaxProductRows;
  return integers_ != nullptr ? integers_->max_rows : products_.max_rows;
}

// A tile's rows share cache lines, so threads divide one only if most of them would otherwise be idle.
int LinearProduct::part_rows() const {
  const int most = on_matrix_unit() ? kPackedPartRows : tile_rows();
  const int threads = machine_.pool.size();
  if (threads <= 2 * tiles_.count()) return most;
  return std::min(std::max(ceil_div(output_.rows, threads), ceil_div(kMinPartElements, weights_.inputs)), most);
}

int LinearProduct::band_rows() const {
  int least = weights_.needs_expanding() ? kMinExpandingBandRows : kMinBandRows;
  if (on_matrix_unit()) least = kMinMatrixBandRows;
  return static_cast<int>(std::clamp<int64_t>(machine_.second_level_bytes / 2 / row_bytes_, least, kMaxBandRows));
}

// More than one only for bands of at most kMinMatrixBandRows.
int LinearProduct::task_pairs() const {
  const int64_t band_bytes = std::min(output_.rows, kMinMatrixBandRows) * row_bytes_;
  if (!on_matrix_unit() || band_bytes <= machine_.second_level_bytes / 2) return 1;
  return std::clamp(bands_.count() * weights_.pairs() / (kMinTasksPerThread * machine_.pool.size()), 1, kMaxTaskPairs);
}

int LinearProduct::blocks_per_step() const {
  if (!weights_.needs_expanding()) return integers_ != nullptr ? 1 : products_.step_blocks;
  return kRunTerms / (integers_ != nullptr ? weights_.format->terms : kBlockTerms);
}

int LinearProduct::stretch_blocks() const {
  if (weights_.format && integers_ == nullptr) return kWidenedBlocks;
  if (weights_.needs_expanding()) return kExpandedRuns * blocks_per_step();
  if (tiles_.count() == 1 && integers_ == nullptr) return blocks();
  const int64_t long_bytes = std::max(machine_.second_level_bytes / kLongStretchesInCache, kShortStretchBytes);
  // The second-level cache cannot feed a matrix unit both rows and weights, so these must stay in the first.
  const int64_t bytes = tiles_.count() <= kFewTiles || on_matrix_unit() ? kShortStretchBytes : long_bytes;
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
  const Range range{steps.begin * blocks_per_step(), std::min(steps.end * blocks_per_step(), blocks())};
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

// What a task of several pairs reads next. For weights that need expanding it is an estimate, which will do for a
// prefetch.
const std::byte* LinearProduct::stretch_after(Range pairs, int pair, int index) const {
  const auto start = [&](int which, int step) {
    return weights_.pair(which) + weights_.pair_bytes() * step * blocks_per_step() / blocks();
  };
  if (pair + 1 < pairs.end) return start(pair + 1, stretches_[index].begin);
  return index + 1 < stretches_.count() ? start(pairs.begin, stretches_[index].end) : start(pairs.end, 0);
}

void LinearProduct::multiply(Range rows, const Stretch& stretch, float* sums, int turn, int64_t fetch_bytes) const {
  const auto& [range, columns, next] = stretch;
  const int64_t share = turn * range.size() * fetch_bytes;
  const bool by_windows = tiles_.count() <= kFewTiles && machine_.instructions.width == VectorWidth::k512;
  if (integers_ != nullptr) {
    const bool fetches_itself = tiles_.count() == 1 && !weights_.needs_expanding() && unit_ == nullptr;
    const IntegerProduct product{.rows = packed_block(rows, range.begin),
                                 .columns = columns.panels[0],
                                 .format = *weights_.format,
                                 .groups = range.size(),
                                 .sums = sums,
                                 .resume = range.begin > 0,
                                 .prefetch = fetches_itself ? nullptr : next + share,
                                 .prefetch_bytes = fetch_bytes,
                                 .by_windows = by_windows};
    if (unit_ != nullptr) {
      (weights_.needs_expanding() ? unit_->multiply_expanded : unit_->multiply)(product, rows.size());
    } else {
      integers_->multiply[rows.size()](product);
    }
    return;
  }
  products_.multiply[rows.size()]({.rows = packed_block(rows, range.begin),
                                   .columns = columns,
                                   .blocks = range.size(),
                                   .sums = sums,
                                   .sums_stride = kTileColumns,
                                   .resume = range.begin > 0,
                                   .prefetch = in_turns(next + 2 * share, fetch_bytes),
                                   .prefetch_bytes = fetch_bytes,
                                   .by_windows = by_windows});
}

float* LinearProduct::output_at(int row, int pair) const {
  return output_.row(row) + pair * weights_.outputs_per_pair();
}

void LinearProduct::prefetch_output(Range rows, int pair) const {
  for (int row = rows.begin; row < rows.end; ++row) {
    __builtin_prefetch(output_at(row, pair), 1);
    if (!weights_.gated) __builtin_prefetch(output_at(row, pair) + kPanelColumns, 1);
    if (addends_.rows == nullptr || addends_.rows[row] == nullptr) continue;
    const float* addends = addends_.rows[row] + addends_.first + pair * weights_.outputs_per_pair();
    __builtin_prefetch(addends);
    __builtin_prefetch(addends + (weights_.gated ? weights_.outputs : kPanelColumns));
  }
}

void LinearProduct::add_addends(float* sums, Range rows, int pair) const {
  const int first = pair * weights_.outputs_per_pair();
  const int columns = std::min(weights_.outputs_per_pair(), weights_.outputs - first);
  const auto add = [&](const float* addends, float* to) {
    machine_.kernels().scale(addends, columns, 1, nullptr, to, /*accumulate=*/true);
  };
  for (int row = rows.begin; row < rows.end; ++row, sums += kTileColumns) {
    if (addends_.rows[row] == nullptr) continue;
    const float* addends = addends_.rows[row] + addends_.first + first;
    add(addends, sums);
    if (weights_.gated) add(addends + weights_.outputs, sums + kPanelColumns);
  }
}

void LinearProduct::store(float* sums, Range rows, int pair) const {
  if (addends_.rows != nullptr) add_addends(sums, rows, pair);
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
