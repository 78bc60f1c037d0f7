#pragma once

#include "cuda/kernels/mixers/hyper-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kHyperKernels([] {
  add_kernel<WeighStrands>(kWeighStrands);
  add_kernel<CollapseStrands>(kCollapseStrands);
  add_kernel<InjectStrands>(kInjectStrands);
  add_kernel<GateByAgreement>(kGateByAgreement);
  add_kernel<RepeatTokens>(kRepeatTokens);
  add_kernel<HashNgrams>(kHashNgrams);
});

}  // namespace estafet::cuda
