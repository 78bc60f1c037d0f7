#pragma once

#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

template <int kTile>
using Bfloat16Attention = PagedAttention<kTile, false>;

const KernelTable kAttentionKernels([] {
  add_kernel<FoldSpans>(KernelId::kFoldSpans);
  add_kernels<Bfloat16Attention, kAttentionTiles.size()>(KernelId::kAttention);
});

}  // namespace estafet::cuda
