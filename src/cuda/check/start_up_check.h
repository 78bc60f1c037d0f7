#pragma once

#include "cuda/cuda_backend.h"

namespace estafet::cuda {

// As make_cuda_backend() describes. Returns `options` without the fast paths that failed.
CudaOptions check_kernels(CudaOptions options, Backend& reference);

}  // namespace estafet::cuda
