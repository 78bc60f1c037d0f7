#include <algorithm>
#include <numeric>

#include "backend/cpu/host_values.h"
#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/rows.h"
#include "backend/cpu/linear/product.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

constexpr int kHeadTaskRows = 144;

const PackedMatrix& matrix_of(const std::unique_ptr<Linear>& linear) {
  const auto& packed = static_cast<const PackedLinear&>(*linear);
  ESTAFET_CHECK(packed.parts.size() == 1);
  return packed.parts.front();
}

// Each task packs its own input, so one loop does it all.
void run_head_products(Context& context, std::span<const std::unique_ptr<Linear>> matrices, Tensor input,
                       Tensor output) {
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

class CpuLatentOps final : public LatentOps {
 public:
  explicit CpuLatentOps(Context& context)
      : context_(context), kernels_(latent::row_kernels(context.machine.instructions.width)) {}

  Part cache_part(const LatentPart& part) const override {
    return row_part(part, {context_.machine.dtype, context_.machine.float8_cache});
  }

  void write(const LatentPart& part, Tensor values) override { latent::write_rows(context_, part, values); }

  Part cache_part(const Pooling& pooling) const override { return state_part(pooling); }

  void pool(const Pooling& pooling, Tensor values, Tensor gates) override {
    latent::pool(context_, kernels_, pooling, values, gates);
  }

  void attend(const LatentAttention& attention, Rows rows, Tensor queries, Tensor output) override {
    latent::attend(context_, kernels_, attention, rows, queries, output);
  }

  void project_heads(std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) override {
    run_head_products(context_, matrices, input, output);
  }

  void select(const LatentPart& keys, Rows rows, Tensor queries, Tensor weights, Tensor selection) override {
    latent::select(context_, kernels_, keys, rows, queries, weights, selection);
  }

  void center_and_normalize(const Norm& norm, const Values& biases, Tensor values) override {
    const auto& weights = static_cast<const NormWeights&>(norm);
    const int size = values.columns;
    const float* offsets = floats_of(biases, size);
    ESTAFET_CHECK(count_of(weights.gains) == size);
    const Kernels& kernels = context_.machine.kernels();
    for_each_row(context_.machine.pool, values.rows, size, [&](int index) {
      float* row = values.row(index);
      const float mean = std::accumulate(row, row + size, 0.0F) / static_cast<float>(size);
      for (int i = 0; i < size; ++i) row[i] -= mean;
      weights.apply(kernels, row, row);
      kernels.scale(offsets, size, 1, nullptr, row, /*accumulate=*/true);
    });
  }

 private:
  Context& context_;
  latent::RowKernels kernels_;
};

}  // namespace

std::unique_ptr<LatentOps> make_latent_ops(Context& context) { return std::make_unique<CpuLatentOps>(context); }

}  // namespace estafet::cpu
