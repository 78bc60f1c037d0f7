#pragma once

#include "cuda/kernels/table.h"
#include "cuda/nvidia/entry_points.h"
#include "cuda/nvidia/primitives-inl.h"

namespace estafet::cuda {

// A kernel may say for how many of its blocks a multiprocessor must have registers. Otherwise the compiler guesses, and
// may spill to meet its guess.
template <typename Kernel>
constexpr int least_blocks() {
  if constexpr (requires { Kernel::kLeastBlocks; }) return Kernel::kLeastBlocks;
  return 0;
}

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, least_blocks<Kernel>())
    run(const __grid_constant__ typename Kernel::Arguments arguments) {
  Kernel::run(arguments);
}

template <typename Kernel>
void add_kernel(KernelId id) noexcept {
  add_entry_point(id, {reinterpret_cast<const void*>(&run<Kernel>), Kernel::kThreads});
}

}  // namespace estafet::cuda
