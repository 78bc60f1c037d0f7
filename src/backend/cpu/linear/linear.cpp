#include "backend/cpu/linear/linear.h"

#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu {

void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate) {
  ESTAFET_CHECK(input.rows == output.rows && output.columns == weights.outputs);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == input.columns);
  int done = 0;
  for (const PackedMatrix& part : weights.parts) {
    ESTAFET_CHECK(input.columns == part.inputs);
    auto* packed = scratch.reserve<std::byte>(LinearProduct::packed_bytes(machine, part, input.rows));
    const LinearProduct product(machine, part, packed, output.slice_columns(done, part.outputs), accumulate);
    machine.pool.run(product.tiles(), [&](int tile, int /*thread*/) { product.pack_tile(tile, input, norm); });
    machine.pool.run(product.tasks(), [&](int task, int /*thread*/) { product.run_task(task); });
    done += part.outputs;
  }
}

}  // namespace estafet::cpu
