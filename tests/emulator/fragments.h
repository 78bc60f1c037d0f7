#pragma once

#include "cuda/kernels/geometry.h"

// Which lane holds which element in the matrix instructions. The tests compare these with CuTe's.
namespace estafet::emulator {

struct Coordinate {
  int row = 0;
  int column = 0;

  bool operator==(const Coordinate&) const = default;
};

// `value` counts a lane's elements through its registers, the low half of each first. The column is the term.
constexpr Coordinate place_in_a(int lane, int value) {
  return {lane / 4 + value / 2 % 2 * 8, lane % 4 * 2 + value % 2 + value / 4 * 8};
}

// The row is the term.
constexpr Coordinate place_in_b(int lane, int value) { return {lane % 4 * 2 + value % 2 + value / 2 * 8, lane / 4}; }

constexpr Coordinate place_in_sums(int lane, int value) { return {lane / 4 + value / 2 * 8, lane % 4 * 2 + value % 2}; }

// For load_matrices: the lane that named the row, and the element in that row.
constexpr Coordinate place_in_rows(int lane, int value) { return {value / 2 * 8 + lane / 4, lane % 4 * 2 + value % 2}; }

// The same for load_transposed_matrices.
constexpr Coordinate place_in_columns(int lane, int value) {
  return {value / 2 * 8 + lane % 4 * 2 + value % 2, lane / 4};
}

}  // namespace estafet::emulator
