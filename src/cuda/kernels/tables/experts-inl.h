#pragma once

#include "cuda/kernels/experts-inl.h"
#include "cuda/kernels/routing-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kExpertKernels([] {
  add_kernel<RouteTokens>(kRouteTokens);
  add_kernel<GroupChoices>(kGroupChoices);
  add_kernel<SpreadRows>(kSpreadRows);
  add_kernel<CombineRows>(kCombineRows);
});

}  // namespace estafet::cuda
