#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/elementwise.h"

namespace estafet::cuda {

struct LayerNorm {
  using Arguments = LayerNormArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const RowNorm& norm = arguments.norm;
    const int64_t row = block_index() / arguments.groups;
    const int first = static_cast<int>(block_index() % arguments.groups) * norm.size;
    const auto read = [&](int column) { return load(arguments.input, row, first + column); };
    float sum = 0;
    for_each_column(norm.size, read, [&](int /*column*/, float value) { sum += value; });
    const float mean = sum_of_block(sum, shared_memory()) / static_cast<float>(norm.size);
    float squares = 0;
    for_each_column(norm.size, read,
                    [&](int /*column*/, float value) { squares = fmaf(value - mean, value - mean, squares); });
    const float factor = inverse_rms(sum_of_block(squares, shared_memory() + kNormSharedBytes), norm);
    const auto normed = [&](int column) {
      return (read(column) - mean) * factor * norm.gains[column] + (arguments.biases ? arguments.biases[column] : 0);
    };
    for_each_column(norm.size, normed,
                    [&](int column, float value) { store(arguments.output, row, first + column, value); });
  }
};

struct ChangeInPlace {
  using Arguments = ChangeArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int pieces = ceil_div(arguments.columns, int{kChangedColumns});
    const int row = block_index() / pieces;
    const int first = block_index() % pieces * kChangedColumns;
    const auto apply = [&](const auto& change) {
      for_each_column(
          lesser(arguments.columns - first, kChangedColumns),
          [&](int column) { return change(load(arguments.values, row, first + column), first + column); },
          [&](int column, float value) { store(arguments.values, row, first + column, value); });
    };
    if (arguments.change == Change::kSoftcap) {
      apply([&](float value, int /*column*/) { return arguments.amount * tanhf(value / arguments.amount); });
    } else if (arguments.change == Change::kMultiply) {
      apply([&](float value, int column) { return value * load(arguments.operand, row, column); });
    } else if (arguments.change == Change::kAddPositions) {
      const int position = lesser(arguments.positions[row], arguments.table_rows - 1);
      apply([&](float value, int column) { return value + load(arguments.operand, position, column); });
    } else {
      const int position = arguments.positions[arguments.token_of_row ? arguments.token_of_row[row] : row];
      const int periods = (position + arguments.offset) / arguments.period;
      const float factor = 1 + arguments.amount * log1pf(static_cast<float>(periods));
      apply([&](float value, int /*column*/) { return value * factor; });
    }
  }
};

}  // namespace estafet::cuda
