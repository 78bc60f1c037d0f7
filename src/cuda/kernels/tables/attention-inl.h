#pragma once

#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kAttentionKernels([] {
  add_kernel<FoldSpans>(KernelId::kFoldSpans);
  add_kernels<PagedAttention, kAttentionTiles.size()>(KernelId::kAttention);
});

}  // namespace estafet::cuda
