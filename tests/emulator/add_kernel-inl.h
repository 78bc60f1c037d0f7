#pragma once

#include "cuda/kernels/table.h"
#include "emulator/kernels.h"
#include "emulator/primitives-inl.h"

namespace estafet::cuda {

template <typename Kernel>
void add_kernel(KernelId id) noexcept {
  using Arguments = typename Kernel::Arguments;
  const auto run = [](const void* arguments) { Kernel::run(*static_cast<const Arguments*>(arguments)); };
  emulator::add_host_kernel(id, {run, Kernel::kThreads, sizeof(Arguments)});
}

}  // namespace estafet::cuda
