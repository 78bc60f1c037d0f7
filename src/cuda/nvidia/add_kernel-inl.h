#pragma once

#include "cuda/kernels/table.h"
#include "cuda/nvidia/entry_points.h"
#include "cuda/nvidia/primitives-inl.h"

namespace estafet::cuda {

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) run(const __grid_constant__ typename Kernel::Arguments arguments) {
  Kernel::run(arguments);
}

template <typename Kernel>
void add_kernel(KernelId id) {
  add_entry_point(id, {reinterpret_cast<const void*>(&run<Kernel>), Kernel::kThreads});
}

}  // namespace estafet::cuda
