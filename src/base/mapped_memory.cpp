#include "base/mapped_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <limits>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20U;

std::byte* map_anonymous(size_t bytes) {
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    fail(ErrorKind::kUnavailable, "cannot reserve {} MiB of memory: {}", bytes >> 20U, system_error_text());
  }
  return static_cast<std::byte*>(mapping);
}

// The system uses a huge page only for a range that is aligned to one.
std::byte* map_aligned_to_huge_page(size_t bytes) {
  const size_t length = round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  std::byte* mapping = map_anonymous(length + kHugePageBytes);
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t skipped = round_up<uintptr_t>(address, kHugePageBytes) - address;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(mapping + skipped + length, kHugePageBytes - skipped);
  return mapping + skipped;
}

}  // namespace

MappedMemory::MappedMemory(size_t bytes, PageSize page_size) : size_(bytes) {
  if (bytes == 0) return;
  if (bytes > std::numeric_limits<size_t>::max() / 2) {
    fail(ErrorKind::kUnavailable, "cannot reserve {} MiB of memory: no address space is that large", bytes >> 20U);
  }
  const bool huge = page_size == PageSize::kHuge && bytes >= kHugePageBytes;
  data_ = huge ? map_aligned_to_huge_page(bytes) : map_anonymous(bytes);
  // Only advice: the memory works the same where the system has no huge pages.
  madvise(data_, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

MappedMemory::~MappedMemory() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace estafet
