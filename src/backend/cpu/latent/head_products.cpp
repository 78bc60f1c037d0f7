#include <algorithm>

#include "backend/cpu/latent/operations.h"
#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu::latent {
namespace {

constexpr int kHeadTaskRows = 144;

const PackedMatrix& matrix_of(const std::unique_ptr<Linear>& linear) {
  const auto& packed = static_cast<const PackedLinear&>(*linear);
  ESTAFET_CHECK(packed.parts.size() == 1);
  return packed.parts.front();
}

}  // namespace

// Each task packs its own input, so one loop does it all.
void project_heads(Context& context, std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) {
  Machine& machine = context.machine;
  const int heads = count_of(matrices);
  const int inputs = matrix_of(matrices.front()).inputs;
  const int outputs = matrix_of(matrices.front()).outputs;
  const int copied = input.columns / heads - inputs;
  ESTAFET_CHECK(copied >= 0 && input.rows == output.rows && output.columns == heads * (outputs + copied));
  if (input.rows == 0) return;

  const EvenSplit bands(input.rows, kHeadTaskRows);
  const int shares = ceil_div(machine.pool.size(), heads * bands.count());
  int64_t bytes = 0;
  for (const auto& matrix : matrices) {
    bytes = std::max(bytes, LinearProduct::packed_bytes(machine, matrix_of(matrix), bands[0].size()));
  }
  auto* packed = context.scratch.reserve<std::byte>(machine.pool.size() * bytes);
  machine.pool.run(heads * bands.count() * shares, [&](int task, int thread) {
    const int share = task % shares;
    const Range rows = bands[task / shares % bands.count()];
    const int head = task / shares / bands.count();
    const Tensor from = input.slice_rows(rows.begin, rows.size()).slice_columns(head * (inputs + copied), inputs);
    const Tensor to = output.slice_rows(rows.begin, rows.size()).slice_columns(head * (outputs + copied), outputs);
    const LinearProduct product(machine, matrix_of(matrices[head]), packed + thread * bytes, to, /*accumulate=*/false);
    for (int tile = 0; tile < product.tiles(); ++tile) product.pack_tile(tile, from, nullptr);
    for (int i = product.tasks() * share / shares; i < product.tasks() * (share + 1) / shares; ++i) product.run_task(i);
    for (int row = 0; share == 0 && row < from.rows; ++row) {
      std::copy_n(from.row(row) + inputs, copied, to.row(row) + outputs);
    }
  });
}

}  // namespace estafet::cpu::latent
