#pragma once

#include "cuda/kernels/sample-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kSamplingKernels([] { add_kernel<SampleRows>(KernelId::kSample); });

}  // namespace estafet::cuda
