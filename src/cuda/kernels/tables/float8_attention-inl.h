#pragma once

#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

template <int kTile>
using Float8Attention = PagedAttention<kTile, true>;

const KernelTable kFloat8AttentionKernels([] {
  add_kernels<Float8Attention, kAttentionTiles.size()>(kFloat8Attention);
});

}  // namespace estafet::cuda
