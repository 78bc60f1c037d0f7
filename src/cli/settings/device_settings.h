#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "cuda/cuda_backend.h"

namespace estafet {

// vLLM's default for --gpu-memory-utilization.
inline constexpr double kDefaultGpuShare = 0.92;
inline constexpr int kDefaultGpuStepTokens = 2048;

Flag device_flag();

// `auto` keeps to the CPU until the CUDA backend has passed its check on hardware.
bool uses_gpu(const Flags& flags);

// For the first GPU, whatever --device says.
CudaOptions default_cuda_options();

// None for the CPU. Throws an Error that names a flag which the GPU does not support yet.
std::optional<CudaOptions> read_gpu_options(const Flags& flags, std::vector<std::string>& notices);

}  // namespace estafet
