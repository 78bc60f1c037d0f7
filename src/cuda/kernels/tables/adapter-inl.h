#pragma once

#include "cuda/kernels/adapter-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kAdapterKernels([] {
  add_kernel<AdapterDown>(kAdapterDown);
  add_kernel<AdapterUp>(kAdapterUp);
});

}  // namespace estafet::cuda
