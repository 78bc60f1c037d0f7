#pragma once

#include "cuda/kernels/coded_rows-inl.h"
#include "cuda/kernels/coded_weights-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

template <int kTile>
using CodedProduct = Product<kTile, false, CodedWeights<kTile>>;

const KernelTable kCodedKernels([] {
  add_kernel<ArrangeInput>(kArrangeInput);
  add_kernel<CodedEmbed>(kCodedEmbed);
  add_kernel<WidenMatrix>(kWidenMatrix);
  add_kernel<Product<0, true, CodedWeights<0>>>(kNormedCodedProduct);
  add_kernels<CodedProduct, kProductTiles.size()>(kCodedProduct);
});

}  // namespace estafet::cuda
