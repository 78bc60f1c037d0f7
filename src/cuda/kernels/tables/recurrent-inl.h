#pragma once

#include "cuda/kernels/mixers/convolution-inl.h"
#include "cuda/kernels/mixers/recurrence-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kRecurrentKernels([] {
  add_kernel<Convolve>(kConvolve);
  add_kernel<GateValues>(kGateValues);
  add_kernels<Recur, kRecurrenceTiles.size()>(kRecur);
});

}  // namespace estafet::cuda
