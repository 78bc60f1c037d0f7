#pragma once

#include "cuda/kernels/elementwise-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kElementwiseKernels([] {
  add_kernel<LayerNorm>(kLayerNorm);
  add_kernel<ChangeInPlace>(kChangeInPlace);
});

}  // namespace estafet::cuda
