#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace estafet::emulator {

// The memory of the emulated GPUs. Its addresses lie in a range that the host cannot touch, and the bytes are kept
// elsewhere. No address is used twice, so a stale pointer is always caught.
class DeviceMemory {
 public:
  static constexpr size_t kGranule = 256;
  static constexpr size_t kAddressSpace = size_t{1} << 38U;

  DeviceMemory();

  // Filled with NaNs, unless it is too large for that to be quick.
  void* allocate(size_t bytes);
  // Returns the size, or 0 if nothing was allocated there.
  size_t release(void* address);

  // Null unless both ends of the range are allocated.
  std::byte* find(const void* address, size_t bytes) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(addresses_);
    const size_t last = offset + bytes - 1;
    const bool valid = offset < kAddressSpace && last < kAddressSpace && used_[offset / kGranule] > 0 &&
                       used_[last / kGranule] > last % kGranule;
    return valid ? bytes_ + offset : nullptr;
  }

 private:
  std::byte* addresses_;
  std::byte* bytes_;
  uint16_t* used_;  // how many bytes of each granule are allocated
  size_t next_ = 0;
  std::map<size_t, size_t> sizes_;
};

}  // namespace estafet::emulator
