#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/state_run.h"

namespace estafet::cuda {

inline constexpr int kRowWarps = kRowThreads / kWarpSize;

// Of a float32 matrix.
ESTAFET_DEVICE Global<float> floats_at(const Matrix& matrix, int64_t row, int column = 0) {
  return matrix.data.as<float>() + row * matrix.stride + column;
}

ESTAFET_DEVICE float natural_power(float exponent) { return power_of_two(lesser(exponent * kLog2E, 126.0F)); }

ESTAFET_DEVICE Global<float> state_cell(const CellGrid& grid, int page, int head) {
  return (grid.base + page * grid.page_stride + head * grid.head_stride).as<float>();
}

// For a kernel with a warp for each task, in blocks of kRowThreads.
ESTAFET_DEVICE int task_of_warp() { return block_index() * kRowWarps + warp_index(); }

// For a kernel with a block for each kRowThreads columns of each row.
struct ThreadPlace {
  int row;
  int column;

  ESTAFET_DEVICE explicit ThreadPlace(int columns)
      : row(block_index() / ceil_div(columns, int{kRowThreads})),
        column(block_index() % ceil_div(columns, int{kRowThreads}) * kRowThreads + thread_index()) {}
};

// The last of `count` tiles that starts at or before a piece.
template <typename Tile>
ESTAFET_DEVICE const Tile& tile_with_piece(Global<const Tile> tiles, int count, int piece) {
  int low = 0;
  for (int high = count - 1; low < high;) {
    const int middle = (low + high + 1) / 2;
    if (tiles[middle].first_piece <= piece) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return tiles[low];
}

}  // namespace estafet::cuda
