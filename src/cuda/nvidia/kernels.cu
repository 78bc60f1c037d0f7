#include <array>

#include "cuda/nvidia/entry_points.h"
#include "cuda/nvidia/primitives-inl.h"
// The primitives come first.
#include "cuda/kernels/table-inl.h"

namespace estafet::cuda {

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads) run(const __grid_constant__ typename Kernel::Arguments arguments) {
  Kernel::run(arguments);
}

const EntryPoint& entry_point(KernelId kernel) {
  static const auto kTable = [] {
    std::array<EntryPoint, static_cast<size_t>(KernelId::kCount)> table;
    for_each_kernel([&]<typename Kernel>(KernelId id) {
      table[static_cast<size_t>(id)] = {reinterpret_cast<const void*>(&run<Kernel>), Kernel::kThreads};
    });
    return table;
  }();
  return kTable.at(static_cast<size_t>(kernel));
}

}  // namespace estafet::cuda
