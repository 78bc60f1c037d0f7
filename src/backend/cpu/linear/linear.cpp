#include "backend/cpu/linear/linear.h"

#include <algorithm>
#include <array>
#include <vector>

#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// `parts` has the gates, then the up parts.
void join_gated_parts(Machine& machine, const Gating& gating, Tensor parts, Tensor output, bool accumulate) {
  machine.pool.run(output.rows, [&](int row, int /*thread*/) {
    for (int first = 0; first < output.columns; first += kPanelColumns) {
      const int columns = std::min(kPanelColumns, output.columns - first);
      alignas(kLineBytes) std::array<float, kTileColumns> sums{};
      std::copy_n(parts.row(row) + first, columns, sums.data());
      std::copy_n(parts.row(row) + output.columns + first, columns, sums.data() + kPanelColumns);
      machine.kernels().store_tile({.sums = sums.data(),
                                    .rows = 1,
                                    .gating = &gating,
                                    .accumulate = accumulate,
                                    .output = output.row(row) + first,
                                    .columns = columns});
    }
  });
}

}  // namespace

void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate, const int* input_rows) {
  ESTAFET_CHECK((input_rows != nullptr || input.rows == output.rows) && output.columns == weights.outputs);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == input.columns);
  const auto run_parts = [&](Tensor results, bool adding) {
    int done = 0;
    for (const PackedMatrix& part : weights.parts) {
      ESTAFET_CHECK(input.columns == part.inputs);
      auto* packed = scratch.reserve<std::byte>(LinearProduct::packed_bytes(machine, part, results.rows));
      const LinearProduct product(machine, part, packed, results.slice_columns(done, part.outputs), adding);
      machine.pool.run(product.tiles(),
                       [&](int tile, int /*thread*/) { product.pack_tile(tile, input, norm, input_rows); });
      machine.pool.run(product.tasks(), [&](int task, int /*thread*/) { product.run_task(task); });
      done += part.outputs;
    }
  };
  if (!weights.late_gating) {
    run_parts(output, accumulate);
    return;
  }
  const int columns = 2 * output.columns;
  std::vector<float> both(static_cast<size_t>(output.rows) * columns);
  const Tensor parts{both.data(), DType::kFloat32, output.rows, columns, columns};
  run_parts(parts, /*adding=*/false);
  join_gated_parts(machine, *weights.late_gating, parts, output, accumulate);
}

}  // namespace estafet::cpu
