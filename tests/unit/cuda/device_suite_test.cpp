#include "backend/device_suite.h"

#include "cuda/gpu_backend.h"

namespace estafet {

INSTANTIATE_TEST_SUITE_P(Gpu, DeviceSuite,
                         testing::Values([] { return std::make_unique<cuda::GpuBackend>(CudaOptions{}); }));

}  // namespace estafet
