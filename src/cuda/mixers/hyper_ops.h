#pragma once

#include "backend/hyper_ops.h"
#include "cuda/mixers/context.h"

namespace estafet::cuda {

class GpuHyperOps final : public HyperOps {
 public:
  explicit GpuHyperOps(const MixerContext& context) : context_(context) {}

  void weigh(const HyperForm& form, const Values& scales, const Values& biases, Tensor logits) override;
  void collapse(Tensor weights, Tensor strands, Tensor output) override;
  void inject(Tensor result, Tensor gates, Tensor mixing, Tensor strands) override;
  void gate_by_agreement(Tensor value, Tensor queries, Tensor keys) override;
  void repeat_tokens(TokenId origin, Tensor output) override;
  void hash_ngrams(std::span<const NgramHash> heads, Tensor recent, Tensor ids) override;

 private:
  MixerContext context_;
};

}  // namespace estafet::cuda
