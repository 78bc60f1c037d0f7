#pragma once

#include "cuda/kernels/product-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

template <int kTile>
using PlainProduct = Product<kTile>;

const KernelTable kProductKernels([] {
  add_kernel<Gate>(KernelId::kGate);
  add_kernel<Product<0, true>>(KernelId::kNormedProduct);
  add_kernels<PlainProduct, kProductTiles.size()>(KernelId::kProduct);
});

}  // namespace estafet::cuda
