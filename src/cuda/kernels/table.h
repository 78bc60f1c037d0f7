#pragma once

#include "cuda/kernels/arguments.h"

// Each header in tables/ lists one group of kernels. The build finds it and compiles it by itself for each platform,
// behind that platform's add_kernel-inl.h.
namespace estafet::cuda {

template <typename Kernel>
void add_kernel(KernelId id) noexcept;

// Adds Kernel<0> as `first`, Kernel<1> as `first + 1`, and so on.
template <template <int> typename Kernel, int kCount, int kIndex = 0>
void add_kernels(KernelId first) noexcept {
  if constexpr (kIndex < kCount) {
    add_kernel<Kernel<kIndex>>(first + kIndex);
    add_kernels<Kernel, kCount, kIndex + 1>(first);
  }
}

// A constant of this type adds its kernels before main().
struct KernelTable {
  explicit KernelTable(void (*add)()) noexcept { add(); }
};

}  // namespace estafet::cuda
