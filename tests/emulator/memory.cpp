#include "emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/types.h"

namespace estafet::emulator {
namespace {

constexpr size_t kMostPoisoned = size_t{16} << 20U;

size_t host_page() { return sysconf(_SC_PAGESIZE); }

template <typename T>
T* reserve(size_t count, int protection) {
  void* memory = mmap(nullptr, count * sizeof(T), protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ESTAFET_CHECK(memory != MAP_FAILED);
  return static_cast<T*>(memory);
}

}  // namespace

DeviceMemory::DeviceMemory()
    : addresses_(reserve<std::byte>(kAddressSpace, PROT_NONE)),
      bytes_(reserve<std::byte>(kAddressSpace, PROT_READ | PROT_WRITE)),
      used_(reserve<uint16_t>(kAddressSpace / kGranule, PROT_READ | PROT_WRITE)) {}

void* DeviceMemory::allocate(size_t bytes) {
  const size_t offset = next_;
  next_ += round_up(bytes, host_page()) + host_page();
  ESTAFET_CHECK(next_ <= kAddressSpace);
  for (size_t done = 0; done < bytes; done += kGranule) {
    used_[(offset + done) / kGranule] = static_cast<uint16_t>(std::min(kGranule, bytes - done));
  }
  std::memset(bytes_ + offset, 0xff, std::min(bytes, kMostPoisoned));
  sizes_[offset] = bytes;
  return addresses_ + offset;
}

size_t DeviceMemory::release(void* address) {
  const auto found = sizes_.find(static_cast<std::byte*>(address) - addresses_);
  if (found == sizes_.end()) return 0;
  const auto [offset, bytes] = *found;
  sizes_.erase(found);
  std::fill_n(used_ + offset / kGranule, ceil_div(bytes, kGranule), 0);
  madvise(bytes_ + offset, round_up(bytes, host_page()), MADV_DONTNEED);
  return bytes;
}

}  // namespace estafet::emulator
