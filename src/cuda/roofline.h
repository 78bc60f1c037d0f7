#pragma once

#include <string>

#include "cuda/cuda_backend.h"

namespace estafet {

struct GpuRoofline {
  std::string name;
  int multiprocessors = 0;
  double bfloat16_flops = 0;  // of one large product, by the fastest kernel that this program has
  // Of a large copy by the runtime, counting bytes read and written: the best of several, and their median.
  double bytes_per_second = 0;
  double typical_bytes_per_second = 0;
};

GpuRoofline measure_gpu_roofline(const CudaOptions& options);

}  // namespace estafet
