#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace estafet::net {

// Aligned memory that stays valid while anyone holds it.
using Buffer = std::shared_ptr<std::byte>;

// Hands the most recently used buffer out again, while it is still in the processor's cache. It must outlive them.
class BufferPool {
 public:
  explicit BufferPool(size_t buffer_bytes);

  // A request that is far smaller than the pool's buffers, or larger, gets memory of its own.
  Buffer take(size_t bytes);

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };
  using Memory = std::unique_ptr<std::byte, Free>;

  static Memory allocate(size_t bytes);

  size_t buffer_bytes_;
  std::vector<Memory> spares_;
};

}  // namespace estafet::net
