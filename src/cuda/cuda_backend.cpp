#include "cuda/cuda_backend.h"

#include "base/error.h"
#include "cuda/check/start_up_check.h"
#include "cuda/gpu_backend.h"

namespace estafet {

bool has_cuda() { return cuda::linked_platform != nullptr; }

int cuda_device_count() {
  try {
    return has_cuda() ? cuda::linked_platform->device_count() : 0;
  } catch (const Error&) {
    return 0;
  }
}

Capabilities cuda_capabilities() {
  static_assert(cuda::kLargestHead >= 512, "dense attention must take every head that a config may have");
  return {.device = "cuda",
          .product_input = DType::kBFloat16,
          .logit_rows = 256,
          .asynchronous = true,
          .most_latent_elements = cuda::RowAttentionTile{}.most_key_size(),
          .most_latent_value_elements = cuda::RowAttentionTile{}.most_value_size(),
          .most_index_elements = cuda::kIndexHeadSizes.back(),
          .most_state_key_elements = cuda::kRecurrenceTiles.back().key_size};
}

void require_gpu(int device) {
  try {
    if (!has_cuda()) {
      fail(ErrorKind::kUnsupported, "this program was built without CUDA, which `make build CUDA=1` adds");
    }
    const int count = cuda::linked_platform->device_count();
    if (count == 0) fail(ErrorKind::kUnavailable, "no GPU is visible; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    if (device >= count) {
      fail(ErrorKind::kUnavailable, "this host's ranks need {} GPUs, and it shows {}; see CUDA_VISIBLE_DEVICES",
           device + 1, count);
    }
    if (const cuda::DeviceInfo info = cuda::linked_platform->describe(device);
        info.architecture < cuda::kOldestArchitecture) {
      fail(ErrorKind::kUnsupported, "{} has compute capability {}.{}, and the kernels need 8.0 (Ampere) or later",
           info.name, info.architecture / 10, info.architecture % 10);
    }
  } catch (const Error& error) {
    fail(error.kind(), "--device cuda: {}", error.what());
  }
}

std::shared_ptr<cuda::Device> cuda::open_gpu(int index) {
  require_gpu(index);
  return linked_platform->open(index);
}

GpuFacts describe_gpu(int device) {
  const std::shared_ptr<cuda::Device> gpu = cuda::open_gpu(device);
  const cuda::MemoryInfo memory = gpu->memory();
  return {gpu->info().name, memory.free, memory.total};
}

std::unique_ptr<Backend> make_cuda_backend(CudaOptions options, Backend& reference) {
  return std::make_unique<cuda::GpuBackend>(cuda::check_kernels(options, reference));
}

void place_experts(Backend& backend, ExpertPlacement placement, const CpuOptions& host) {
  if (placement.on_host > 0) dynamic_cast<cuda::GpuBackend&>(backend).host_experts().place(placement, host);
}

int64_t cuda_working_bytes(const Backend& backend, int step_tokens, int64_t mixer_values) {
  return dynamic_cast<const cuda::GpuBackend&>(backend).working_bytes(step_tokens) +
         cuda::Mixers::working_bytes(step_tokens * mixer_values);
}

}  // namespace estafet
