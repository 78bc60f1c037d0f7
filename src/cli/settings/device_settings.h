#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/safetensors/scheme.h"
#include "cli/flags/flags.h"
#include "cuda/cuda_backend.h"

// The device, and the number formats of its weights and its cache.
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

// --threads, --dtype, --quantization and --kv-cache-dtype. A GPU takes its number formats from these too.
CpuOptions read_backend_options(const Flags& flags);

// --quantization either rounds weights as they load or, as in vLLM, names the format that a checkpoint already has.
std::vector<std::string> quantization_choices();

// Throws if the flag names a format that the checkpoint does not declare.
void check_named_format(const Flags& flags, const QuantizationScheme& scheme, bool is_gguf);

}  // namespace estafet
