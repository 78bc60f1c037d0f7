#pragma once

#include <cuda_runtime_api.h>

#include "cuda/kernels/product_arguments.h"

namespace estafet::cuda {

struct EntryPoint {
  const void* function = nullptr;
  int threads = 0;
};

void add_entry_point(KernelId kernel, EntryPoint entry);

// For sm_90 only. False if CUTLASS refuses the product, or cannot launch it.
bool launch_hopper_product(const ProductArguments& arguments, int multiprocessors, cudaStream_t stream);

}  // namespace estafet::cuda
