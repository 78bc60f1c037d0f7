#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cpu/kernels/compact_kernels.h"
#include "backend/cpu/kernels/panel.h"
#include "backend/cpu/kernels/quantized_kernels.h"
#include "backend/linear.h"
#include "base/types.h"
#include "cache/part.h"

// The inner loops, which are compiled for each instruction set. All else in the CPU backend is portable.

namespace estafet::cpu {

// Raise it with any change to the bits that a kernel gives.
inline constexpr int kKernelRevision = 5;

inline constexpr int kTileColumns = 2 * kPanelColumns;
inline constexpr int kMaxTileRows = 12;     // whose sums are in vector registers
inline constexpr int kMaxProductRows = 32;  // on any instruction set
inline constexpr int kMaxFloat8Rows = 8;
inline constexpr int kMaxLanes = 16;

struct PanelPair {
  std::array<const std::byte*, 2> panels{};
  int64_t block_stride = 0;
  const int64_t* block_offsets = nullptr;  // from a panel's start, for blocks that are scattered
  int64_t line_stride = kLineBytes;

  int64_t offset_of(int block) const { return block_offsets != nullptr ? block_offsets[block] : block * block_stride; }
};

// A few packed rows times two panels. Each output is one chain of multiply-adds through the terms, in order, or
// one chain through the sums of steps: see ProductKernels::step_blocks.
struct TileProduct {
  const std::byte* rows = nullptr;  // [step][row][terms]
  PanelPair columns;
  int blocks = 0;
  float* sums = nullptr;  // kTileColumns for each row
  int64_t sums_stride = 0;
  bool resume = false;  // the chains start from `sums`, not from zero
  // With each block that is read, the first `prefetch_bytes` of a block of these panels are fetched from memory.
  PanelPair prefetch;
  int64_t prefetch_bytes = 0;
  int first_block = 0;  // its number among all the terms, which says where in a step the product starts
  // The prefetch is part of one long sweep, so it may be made a little further on, in another order.
  bool by_windows = false;
};

// One row of a tile: values[i] * factor * gains[i], padded with zeros to whole steps.
struct RowToPack {
  const float* values = nullptr;
  int count = 0;
  float factor = 1;
  const float* gains = nullptr;  // may be null
  std::byte* packed = nullptr;
  int64_t block_stride = 0;  // bytes from one step to the next
};

// Folds a span of base-2 scores into the running softmax of a tile's rows. A score of -infinity changes nothing.
struct SoftmaxSpan {
  int rows = 0;
  int blocks = 0;
  const float* scores = nullptr;
  int64_t scores_stride = 0;
  std::byte* weights = nullptr;  // receives the tile's packed rows
  float* maxima = nullptr;       // one for each row
  float* totals = nullptr;       // kMaxLanes for each row
  float* sums = nullptr;         // the weighted values so far, which are rescaled to the new maxima
  int sums_stride = 0;
  int first_block = 0;  // as for the product that takes the weights
};

// One way to multiply: a format of panels, a format of packed rows, and an instruction.
struct ProductKernels {
  DType panel_dtype = DType::kFloat32;
  int row_block_bytes = 0;  // of 16 packed terms
  int max_rows = 0;
  std::array<void (*)(const TileProduct&), kMaxProductRows + 1> multiply{};  // by the number of rows
  void (*pack_row)(const RowToPack&) = nullptr;
  void (*fold_softmax)(const SoftmaxSpan&) = nullptr;
  // Runs the bare instruction on registers, and returns the number of FLOP.
  double (*run_at_peak)(int64_t rounds) = nullptr;
  // A matrix unit sums the terms of several blocks, a step, before it adds them to a chain. So steps lie at fixed
  // places among the terms, a product resumes only between them, and a panel's lines must be evenly spaced.
  int step_blocks = 1;
  // By CellKind and the number of rows, and perhaps null. They read 8-bit cells as they are, and give the bits of
  // multiply() on widened ones. A cell's scales lie `scales_offset` bytes after its part of the first panel.
  using Float8Product = void (*)(const TileProduct&, int64_t scales_offset);
  std::array<std::array<Float8Product, kMaxFloat8Rows + 1>, 2> multiply_float8{};

  bool on_matrix_unit() const { return step_blocks > 1; }
  // Of a packed row.
  int step_bytes() const { return step_blocks * row_block_bytes; }
  int64_t row_bytes(int blocks) const { return int64_t{round_up(blocks, step_blocks)} * row_block_bytes; }

  // Packs row_at(row) * factor for each of `rows`, which are one tile.
  template <typename RowAt>
  void pack_tile(Range rows, int terms, float factor, std::byte* tile, const RowAt& row_at) const {
    for (int row = rows.begin; row < rows.end; ++row, tile += step_bytes()) {
      pack_row({.values = row_at(row),
                .count = terms,
                .factor = factor,
                .packed = tile,
                .block_stride = rows.size() * step_bytes()});
    }
  }
};

// Turns a tile's sums into a linear layer's outputs.
struct TileOutput {
  const float* sums = nullptr;  // kTileColumns for each row
  int rows = 0;
  const float* biases = nullptr;   // kTileColumns, or null
  const Gating* gating = nullptr;  // unless null, the first panel is the gate and the second the up part
  bool accumulate = false;
  float* output = nullptr;
  int64_t output_stride = 0;
  int columns = 0;  // that exist in the output
  Activation activation = Activation::kNone;
  const Gating* curve = nullptr;  // of a smooth activation
};

struct Kernels {
  ProductKernels float32;   // float32 panels and rows
  ProductKernels widening;  // bfloat16 panels and float32 rows, which loses nothing
  ProductKernels bfloat16;  // the fastest for bfloat16 panels

  void (*store_tile)(const TileOutput&) = nullptr;
  // 1 / sqrt(mean square + epsilon)
  float (*inverse_rms)(const float* values, int count, float epsilon) = nullptr;
  // values * factor * gains, unless those are null. The output may be the input.
  void (*scale)(const float* values, int count, float factor, const float* gains, float* output,
                bool accumulate) = nullptr;
  void (*multiply_by_sigmoid)(const float* gates, int count, float* values) = nullptr;
  // The output may be the input.
  void (*subtract_mean)(const float* values, int count, float* output) = nullptr;
  // Makes each cap * tanh(value / cap).
  void (*softcap)(float* values, int count, float cap) = nullptr;
  // Turns 2 * pairs elements. `turns` is cosines, then sines.
  void (*rotate)(float* head, int pairs, const float* turns) = nullptr;
  void (*divide_by_total)(const float* sums, const float* totals, int count, float* output) = nullptr;
  void (*to_bfloat16)(const float* values, int count, uint16_t* output) = nullptr;
  // Reads `sweeps` equal parts of the memory side by side, fetching `distance` bytes ahead unless that is zero.
  // Returns a value that depends on all.
  uint32_t (*read_memory)(const std::byte* memory, size_t bytes, int sweeps, size_t distance) = nullptr;

  float sigmoid(float logit) const {
    float value = 1;
    multiply_by_sigmoid(&logit, 1, &value);
    return value;
  }
};

// Integer products of up to kMaxProductRows rows, with the bits and the size of packed rows that IntegerKernels have.
// They always need an address to prefetch from.
struct MatrixUnitKernels {
  void (*multiply)(const IntegerProduct&, int rows) = nullptr;
  void (*multiply_expanded)(const IntegerProduct&, int rows) = nullptr;
  // Rounds as `vectors` do. The source's `packed` is the start of the tile.
  void (*pack_row)(const IntegerKernels& vectors, const RowToPack&, const GroupFormat&, int row, int rows) = nullptr;
  double (*run_at_peak)(int64_t rounds) = nullptr;
};

struct InstructionSet {
  std::string_view name;
  Kernels kernels;
  QuantizedKernels quantized;
  CompactKernelTable compact;
  VectorWidth width;
  bool emulated = false;          // slow, and chosen only by name
  MatrixUnitKernels matrix_unit;  // null without one
  // Unless null, this comes before any use of the set. It returns why the set cannot be used, or nothing.
  std::string (*start)(const InstructionSet&) = nullptr;
};

// Those that this machine runs, best first.
std::vector<InstructionSet> runnable_instruction_sets();

// The best one that is not above `cap`, which may be empty, and that starts. Throws kInvalid for an unknown name.
InstructionSet choose_instruction_set(std::string_view cap, std::span<const InstructionSet> sets);
// Among those that this machine runs.
InstructionSet choose_instruction_set(std::string_view cap);

}  // namespace estafet::cpu
