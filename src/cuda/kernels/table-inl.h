#pragma once

#include <utility>

#include "cuda/kernels/attention-inl.h"
#include "cuda/kernels/heads-inl.h"
#include "cuda/kernels/product-inl.h"
#include "cuda/kernels/rows-inl.h"
#include "cuda/kernels/sample-inl.h"

namespace estafet::cuda {

// Calls add.operator()<Kernel>(id) for every kernel, so that a platform can make its entry points.
template <typename Add>
void for_each_kernel(const Add& add) {
  add.template operator()<Copy>(KernelId::kCopy);
  add.template operator()<Embed>(KernelId::kEmbed);
  add.template operator()<MapRows>(KernelId::kMapRows);
  add.template operator()<SigmoidGate>(KernelId::kSigmoidGate);
  add.template operator()<Gate>(KernelId::kGate);
  add.template operator()<RopeTable>(KernelId::kRopeTable);
  add.template operator()<Heads>(KernelId::kHeads);
  add.template operator()<FoldSpans>(KernelId::kFoldSpans);
  add.template operator()<SampleRows>(KernelId::kSample);
  add.template operator()<Product<0, true>>(KernelId::kNormedProduct);
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    (add.template operator()<Product<kIndex>>(KernelId::kProduct + kIndex), ...);
  }(std::make_integer_sequence<int, kProductTiles.size()>());
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    (add.template operator()<PagedAttention<kIndex>>(KernelId::kAttention + kIndex), ...);
  }(std::make_integer_sequence<int, kAttentionTiles.size()>());
}

}  // namespace estafet::cuda
