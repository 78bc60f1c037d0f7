#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace estafet {

// Huge pages are faster to read, but become resident 2 MiB at a time.
enum class PageSize : uint8_t { kHuge, kSmall };

// Zeroed, page-aligned memory that becomes resident only where it is touched.
class MappedMemory {
 public:
  MappedMemory() = default;
  // Throws kUnavailable if the system refuses.
  explicit MappedMemory(size_t bytes, PageSize page_size = PageSize::kHuge);
  MappedMemory(MappedMemory&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  MappedMemory& operator=(MappedMemory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MappedMemory();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace estafet
