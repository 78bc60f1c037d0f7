#pragma once

#include <cstddef>

namespace estafet {

// Memory of a GPU, to be handed to UCX. Host code must not dereference it.
struct DeviceBytes {
  std::byte* data = nullptr;
  size_t size = 0;
  bool is_cuda = true;  // false under the emulator, whose memory is the host's
};

}  // namespace estafet
