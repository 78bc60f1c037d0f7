#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/linear/weights.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// What adapters add to a matrix's sums. A gated matrix has those of its gate, and then those of its up part.
struct Addends {
  const float* const* rows = nullptr;  // for each row of the output, and null where nothing is added
  int first = 0;                       // the column where this matrix's begin
};

// One matrix times some rows, in pieces that any threads may run: first every tile is packed, then every task is run.
// Consecutive tasks read consecutive weights. It is cheap to make and to copy, and owns nothing.
class LinearProduct {
 public:
  // The memory that `rows` packed rows take: whole cache lines.
  static int64_t packed_bytes(const Machine& machine, const PackedMatrix& weights, int rows);

  // `packed` starts on a cache line, and has packed_bytes() for the output's rows.
  LinearProduct(const Machine& machine, const PackedMatrix& weights, std::byte* packed, Tensor output, bool accumulate,
                Addends addends = {});

  // A tile may count as several here, or few rows would occupy only one thread.
  int tiles() const { return tiles_.count() * tile_parts_; }
  // `norm` may be null. Output row i is made from input row input_rows[i], or from row i if there is no such list.
  void pack_tile(int index, Tensor input, const NormWeights* norm, const int* input_rows = nullptr) const;

  int tasks() const { return bands_.count() * band_tasks_; }
  void run_task(int task) const;

 private:
  struct Stretch {
    Range blocks;
    PanelPair columns;      // integer kernels take both panels from the first
    const std::byte* next;  // what to fetch meanwhile, which may lie past the matrix
  };

  bool on_matrix_unit() const;
  int blocks() const;
  int tile_rows() const;
  int part_rows() const;
  int band_rows() const;
  int task_pairs() const;
  int blocks_per_step() const;
  int stretch_blocks() const;
  int64_t fetched_block_bytes() const;
  std::byte* packed_block(Range rows, int64_t block) const;
  PanelPair panels_at(int pair, int block) const;
  bool run_unexpanded(int pair, float* sums) const;
  Stretch open_stretch(int pair, Range steps, std::byte* expanded, std::byte* widened) const;
  const std::byte* stretch_after(Range pairs, int pair, int index) const;
  void multiply(Range rows, const Stretch& stretch, float* sums, int turn, int64_t fetch_bytes) const;
  float* output_at(int row, int pair) const;
  void prefetch_output(Range rows, int pair) const;
  void add_addends(float* sums, Range rows, int pair) const;
  void store(float* sums, Range rows, int pair) const;

  const Machine& machine_;
  const ProductKernels& products_;
  const IntegerKernels* integers_;  // null if `products_` multiply
  const MatrixUnitKernels* unit_;   // unless null, they multiply in place of `integers_`
  const PackedMatrix& weights_;
  Tensor output_;
  bool accumulate_;
  Addends addends_;
  int row_block_bytes_;
  int64_t row_bytes_;
  std::byte* packed_;
  EvenSplit tiles_;      // of rows
  EvenSplit bands_;      // of tiles
  EvenSplit stretches_;  // of steps, which are the kernels' own, or the runs of a matrix that needs expanding
  int part_rows_;        // that one task packs
  int tile_parts_;
  int task_pairs_;
  int band_tasks_;
};

}  // namespace estafet::cpu
