#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backend/cpu/machine/machine.h"
#include "base/dtype.h"

namespace estafet {
class SharedStore;
}

namespace estafet::cpu {

// Packed matrices that the processes on the same NUMA nodes hold once. A matrix is known by a hash of the very rows
// that it is packed from, so it does not matter which file, model or slice they come from.
class SharedPanels {
 public:
  // Fills zeroed `panels` from `sources`, and from no other values.
  using Pack = std::function<void(std::span<const TensorSource> sources, std::byte* panels)>;

  SharedPanels(Machine& machine, std::shared_ptr<SharedStore> store);

  // Reads `sources`, as codes if `coded`, and calls `pack` unless some process has. `layout` names all else that
  // decides what `pack` writes. The panels are read-only, or null if they cannot be shared.
  std::shared_ptr<std::byte> obtain(std::span<const TensorSource> sources, bool coded, std::string_view layout,
                                    int64_t bytes, const Pack& pack);

 private:
  void place(std::span<std::byte> pages);

  Machine& machine_;
  std::shared_ptr<SharedStore> store_;
  std::string circumstances_;  // the kernels that pack, and the nodes
  bool told_of_small_pages_ = false;
};

}  // namespace estafet::cpu
