#include <numeric>

#include "backend/cpu/host_values.h"
#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/rows.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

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
    latent::project_heads(context_, matrices, input, output);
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
