#pragma once

#include "cuda/kernels/checksum-inl.h"
#include "cuda/kernels/heads-inl.h"
#include "cuda/kernels/pick_rows-inl.h"
#include "cuda/kernels/rows-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kRowKernels([] {
  add_kernel<Copy>(KernelId::kCopy);
  add_kernel<Checksum>(kChecksum);
  add_kernel<Embed>(KernelId::kEmbed);
  add_kernel<PickRows>(kPickRows);
  add_kernel<MapRows>(KernelId::kMapRows);
  add_kernel<SigmoidGate>(KernelId::kSigmoidGate);
  add_kernel<RopeTable>(KernelId::kRopeTable);
  add_kernel<Heads<kUsualHead>>(KernelId::kHeads);
  add_kernel<Heads<kLargestHead>>(kLargeHeads);
});

}  // namespace estafet::cuda
