#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"

namespace estafet {

struct CudaOptions {
  int device = 0;   // among those of CUDA_VISIBLE_DEVICES
  int threads = 1;  // that read weights and copy KV
  Quantization quantization = Quantization::kNone;
  bool graphs = true;
  bool library_products = true;  // CUTLASS's, on the GPUs that have them
  bool nccl = true;
  bool direct_kv = true;  // from GPU to GPU
  bool float8_cache = false;
};

// Which of a model's mixtures keep their routed experts on the CPU: so many of them, evenly spread.
struct ExpertPlacement {
  int on_host = 0;
  int mixtures = 1;

  bool is_on_host(int mixture) const { return (mixture + 1) * on_host / mixtures > mixture * on_host / mixtures; }
};

struct GpuFacts {
  std::string name;
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

// Whether this program was built with CUDA.
bool has_cuda();
// 0 where there is no driver, or no CUDA in the program.
int cuda_device_count();
Capabilities cuda_capabilities();

// Throws an Error that names the cause unless the GPU can be used. It does not start the GPU.
void require_gpu(int device);
GpuFacts describe_gpu(int device);

// First compares each kernel with `reference`, a new bfloat16 backend for the CPU with the same cache, and with itself
// across batch sizes. A fast path that fails is dropped with a warning. Throws if any other kernel does.
std::unique_ptr<Backend> make_cuda_backend(CudaOptions options, Backend& reference);

// Before `backend` loads its model. Unless no expert is on the host, it must be a GPU's, and its arithmetic changes.
void place_experts(Backend& backend, ExpertPlacement placement, const CpuOptions& host);

// About what steps of so many tokens need beside the weights and the cache, once `backend` has loaded its model.
// `mixer_values` is as in ModelCost.
int64_t cuda_working_bytes(const Backend& backend, int step_tokens, int64_t mixer_values);

}  // namespace estafet
