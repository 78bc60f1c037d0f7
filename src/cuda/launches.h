#pragma once

#include <cstring>
#include <span>

#include "backend/tensor.h"
#include "cuda/runtime.h"

// From the host's values to a kernel's.
namespace estafet::cuda {

template <typename Arguments>
Launch make_launch(KernelId kernel, int blocks, int shared_bytes, const Arguments& arguments) {
  static_assert(sizeof arguments <= sizeof(Launch::arguments));
  Launch launch{kernel, blocks, shared_bytes, sizeof arguments};
  std::memcpy(launch.arguments.data(), &arguments, sizeof arguments);
  return launch;
}

// `on_device` is where the kernel finds the runs.
Launch make_copy_launch(std::span<const DeviceRun> runs, Global<const DeviceRun> on_device);

// Between a tensor and its rows without padding.
DeviceRun run_that_packs(Tensor tensor, Global<std::byte> packed);
DeviceRun run_that_unpacks(Global<const std::byte> packed, Tensor tensor);

Matrix matrix_of(Tensor tensor);

// Whether each row starts where an asynchronous copy can.
bool is_aligned(const Matrix& matrix);

}  // namespace estafet::cuda
