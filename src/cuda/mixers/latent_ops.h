#pragma once

#include "backend/latent_ops.h"
#include "cuda/mixers/row_attention.h"
#include "cuda/mixers/row_selector.h"

namespace estafet::cuda {

class GpuLatentOps final : public LatentOps {
 public:
  GpuLatentOps(const MixerContext& context, RowAttentionPlanner& attention, RowSelector& selector)
      : context_(context), attention_(attention), selector_(selector) {}

  Part cache_part(const LatentPart& part) const override { return row_part(part, context_.format); }
  void write(const LatentPart& part, Tensor values) override;
  Part cache_part(const Pooling& pooling) const override { return state_part(pooling); }
  void pool(const Pooling& pooling, Tensor values, Tensor gates) override;
  void attend(const LatentAttention& attention, Rows rows, Tensor queries, Tensor output) override;
  void project_heads(std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) override;
  void select(const LatentPart& keys, Rows rows, Tensor queries, Tensor weights, Tensor selection) override;
  void center_and_normalize(const Norm& norm, const Values& biases, Tensor values) override;

 private:
  RowEncoding encoding() const { return context_.format.float8 ? RowEncoding::kPlainFloat8 : RowEncoding::kPlain; }
  CellGrid cells_of(const LatentPart& part) const { return context_.plan.cells(part.layer, part.name); }

  MixerContext context_;
  RowAttentionPlanner& attention_;
  RowSelector& selector_;
  Allocation finished_;  // pooled rows
};

}  // namespace estafet::cuda
