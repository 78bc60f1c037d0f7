#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/runtime.h"
#include "emulator/memory.h"

namespace estafet::emulator {

struct HostKernel {
  void (*run)(const void* arguments) = nullptr;
  int threads = 0;
  int argument_bytes = 0;
  bool has_run = false;
};

void add_host_kernel(cuda::KernelId id, HostKernel kernel);

std::vector<cuda::KernelId> kernels_never_run();

// Runs a kernel or the stand-in for the library's product, and returns its fault, if any.
std::optional<std::string> execute(const cuda::Launch& launch, const DeviceMemory& memory);

}  // namespace estafet::emulator
