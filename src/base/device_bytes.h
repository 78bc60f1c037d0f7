#pragma once

#include <cstddef>

namespace estafet {

// Memory of a GPU, as the network's library is given it. Nothing else may follow the pointer.
struct DeviceBytes {
  std::byte* data = nullptr;
  size_t size = 0;
  bool is_cuda = true;  // an emulator's is the host's
};

}  // namespace estafet
