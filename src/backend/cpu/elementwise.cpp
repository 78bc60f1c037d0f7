#include "backend/cpu/elementwise.h"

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

void copy_tensor(Machine& machine, Tensor input, Tensor output) {
  ESTAFET_CHECK(input.rows == output.rows && input.columns == output.columns);
  ESTAFET_CHECK(input.dtype == output.dtype && size_of(input.dtype) == sizeof(float));
  for_each_row(machine.pool, input.rows, input.columns,
               [&](int row) { std::memcpy(output.row(row), input.row(row), input.row_bytes()); });
}

}  // namespace estafet::cpu
