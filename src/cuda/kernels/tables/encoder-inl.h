#pragma once

#include "cuda/kernels/encoder-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kEncoderKernels([] {
  add_kernels<PackedAttention, kSegmentHeadSizes.size()>(kSegmentAttention);
  add_kernel<TurnHeads>(kTurnHeads);
  add_kernel<AverageRows>(kAverageRows);
});

}  // namespace estafet::cuda
