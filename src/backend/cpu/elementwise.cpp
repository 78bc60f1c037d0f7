#include "backend/cpu/elementwise.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace estafet::cpu {

void run_normalize(Machine& machine, const NormWeights& norm, Tensor input, Tensor output, bool accumulate) {
  const int size = count_of(norm.gains);
  ESTAFET_CHECK(input.rows == output.rows && input.columns == output.columns && input.columns % size == 0);
  const Kernels& kernels = machine.kernels();
  for_each_row(machine.pool, input.rows, input.columns, [&](int row) {
    for (int column = 0; column < input.columns; column += size) {
      norm.apply(kernels, input.row(row) + column, output.row(row) + column, accumulate);
    }
  });
}

void run_scale(Machine& machine, Tensor input, float factor, Tensor output, bool accumulate) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == output.columns);
  for_each_row(machine.pool, input.rows, input.columns, [&](int row) {
    machine.kernels().scale(input.row(row), input.columns, factor, nullptr, output.row(row), accumulate);
  });
}

void run_sigmoid_gate(Machine& machine, Tensor gates, Tensor values) {
  ESTAFET_CHECK(gates.rows == values.rows && values.columns % gates.columns == 0);
  const int group = values.columns / gates.columns;
  const Kernels& kernels = machine.kernels();
  for_each_row(machine.pool, values.rows, values.columns, [&](int row) {
    const float* gate = gates.row(row);
    float* value = values.row(row);
    if (group == 1) {
      kernels.multiply_by_sigmoid(gate, values.columns, value);
      return;
    }
    for (int index = 0; index < gates.columns; ++index, value += group) {
      kernels.scale(value, group, kernels.sigmoid(gate[index]), nullptr, value, false);
    }
  });
}

void run_softcap(Machine& machine, float cap, Tensor values) {
  // One row of logits is work enough for several threads.
  constexpr int kPieceColumns = 8192;
  const int pieces = ceil_div(values.columns, kPieceColumns);
  machine.pool.run(values.rows * pieces, [&](int task, int /*thread*/) {
    const int first = task % pieces * kPieceColumns;
    machine.kernels().softcap(values.row(task / pieces) + first, std::min(kPieceColumns, values.columns - first), cap);
  });
}

void run_multiply(Machine& machine, Tensor factors, Tensor values) {
  ESTAFET_CHECK(factors.rows == values.rows && factors.columns == values.columns);
  for_each_row(machine.pool, values.rows, values.columns, [&](int row) {
    machine.kernels().scale(values.row(row), values.columns, 1, factors.row(row), values.row(row), false);
  });
}

void run_add_positions(Machine& machine, std::span<const float> table, std::span<const int> positions, Tensor hidden) {
  ESTAFET_CHECK(hidden.rows == count_of(positions) && !table.empty() && std::ssize(table) % hidden.columns == 0);
  const int64_t last = std::ssize(table) / hidden.columns - 1;
  for_each_row(machine.pool, hidden.rows, hidden.columns, [&](int row) {
    const float* own = &table[std::min<int64_t>(positions[row], last) * hidden.columns];
    machine.kernels().scale(own, hidden.columns, 1, nullptr, hidden.row(row), /*accumulate=*/true);
  });
}

void copy_tensor(Machine& machine, Tensor input, Tensor output) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == output.columns);
  ESTAFET_CHECK(input.dtype == output.dtype && size_of(input.dtype) == sizeof(float));
  for_each_row(machine.pool, input.rows, input.columns,
               [&](int row) { std::memcpy(output.row(row), input.row(row), input.row_bytes()); });
}

}  // namespace estafet::cpu
