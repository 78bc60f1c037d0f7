#pragma once

#include "cuda/mixers/hyper_ops.h"
#include "cuda/mixers/latent_ops.h"
#include "cuda/mixers/recurrent_ops.h"
#include "cuda/mixers/sparse_ops.h"

namespace estafet::cuda {

// The operations that mix tokens or strands, other than dense attention.
struct Mixers {
  explicit Mixers(const MixerContext& context)
      : attention(context),
        selector(context),
        latent(context, attention, selector),
        sparse(context, attention, selector),
        recurrent(context),
        hyper(context) {}

  // For a step with so many activations in one of these layers. A buffer may be a quarter over.
  static int64_t working_bytes(int64_t values) {
    if (values == 0) return 0;
    return (values * int64_t{sizeof(float)} + RowAttentionPlanner::kMostPartialBytes + RowSelector::kMostScoreBytes) *
           5 / 4;
  }

  void start_step() {
    attention.start_step();
    selector.start_step();
  }

  RowAttentionPlanner attention;
  RowSelector selector;
  GpuLatentOps latent;
  GpuSparseOps sparse;
  GpuRecurrentOps recurrent;
  GpuHyperOps hyper;
};

}  // namespace estafet::cuda
