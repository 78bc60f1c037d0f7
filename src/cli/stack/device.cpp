#include "cli/stack/device.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/settings/device_settings.h"
#include "cli/stack/weight_sharing.h"

namespace estafet {

Capabilities device_capabilities(const Flags& flags) {
  return uses_gpu(flags) ? cuda_capabilities() : cpu_capabilities();
}

void check_devices(const Flags& flags, const ServeSettings& settings) {
  if (settings.gpu) {
    // Replicas that exchange nothing would only take turns on a GPU, so each must have its own.
    const Topology& topology = settings.parallel.topology;
    const int ranks = settings.parallel.local_ranks.size();
    const bool may_share = topology.ranks_per_replica() > 1 || topology.spreads_experts;
    const int gpus = may_share ? std::min(ranks, std::max(cuda_device_count(), 1)) : ranks;
    for (int gpu = 0; gpu < gpus; ++gpu) require_gpu(gpu);
    if (gpus < ranks) {
      log_warning("This host's {} ranks share {} GPU{}, which is slower than a layout with a GPU for each", ranks, gpus,
                  gpus == 1 ? "" : "s");
    }
  } else if (flags.text("device") == "auto" && cuda_device_count() > 0) {
    log_info("This host has an NVIDIA GPU, which --device cuda would use; --device auto keeps to the CPU");
  }
}

int ranks_sharing_memory(const ServeSettings& settings) {
  return ceil_div(settings.parallel.local_ranks.size(), settings.gpu ? std::max(cuda_device_count(), 1) : 1);
}

int nodes_divided_by(int ranks) {
  const int nodes = std::max(numa_node_count(), 1);
  return ranks % nodes == 0 ? nodes : 1;
}

bool moves_kv_directly(const ServeSettings& settings) {
  return settings.gpu && settings.gpu->direct_kv && !settings.cache.staging;
}

std::unique_ptr<Backend> make_backend(const ServeSettings& settings) {
  if (!settings.gpu) return make_cpu_backend(settings.backend);
  CudaOptions options = *settings.gpu;
  options.threads = std::max(settings.backend.threads, 1);
  options.quantization = settings.backend.quantization;
  options.float8_cache = settings.backend.float8_cache;
  return make_cuda_backend(options, *make_cpu_backend({.threads = 1, .float8_cache = options.float8_cache}));
}

int64_t device_memory_bytes(const ServeSettings& settings) {
  if (!settings.gpu) return host_memory_for_weights(settings);
  const GpuFacts gpu = describe_gpu(settings.gpu->device);
  const CacheSettings& cache = settings.cache;
  const double wanted = cache.share * static_cast<double>(gpu.total_bytes);
  if (wanted <= static_cast<double>(gpu.free_bytes) || cache.pages || cache.bytes) return gpu.total_bytes;
  // What is missing may be the weights of the other ranks.
  if (ranks_sharing_memory(settings) > 1) return gpu.total_bytes;
  if (cache.share_given) {
    fail(ErrorKind::kTooLarge, "--gpu-memory-utilization {} asks for {} of {}, and only {} is free: lower it",
         cache.share, format_bytes(static_cast<int64_t>(wanted)), gpu.name, format_bytes(gpu.free_bytes));
  }
  log_warning("Only {} of the {} of {} is free, so --gpu-memory-utilization is a share of that",
              format_bytes(gpu.free_bytes), format_bytes(gpu.total_bytes), gpu.name);
  return gpu.free_bytes;
}

int64_t backend_bytes(const Backend& backend, const ModelCost& cost, const ServeSettings& settings) {
  return backend.weight_bytes() +
         (settings.gpu ? cuda_working_bytes(backend, settings.engine.max_batched_tokens, cost.mixer_values) : 0);
}

}  // namespace estafet
