#pragma once

#include <memory>
#include <vector>

#include "cuda/runtime.h"

namespace estafet::cuda {

// Device or pinned memory. It must outlive the work that uses it.
class Allocation {
 public:
  Allocation() = default;
  Allocation(std::shared_ptr<Device> device, MemoryKind kind, size_t bytes);

  size_t size() const { return memory_ ? size_ : 0; }
  std::byte* data() const { return memory_.get(); }

  template <typename T>
  Global<T> as() const {
    return {reinterpret_cast<T*>(memory_.get())};
  }

 private:
  struct Release {
    std::shared_ptr<Device> device;
    MemoryKind kind;

    void operator()(std::byte* memory) const { device->release(kind, memory); }
  };

  std::unique_ptr<std::byte, Release> memory_;
  size_t size_ = 0;
};

// Hands out pieces, aligned for copies, and takes them all back at once. After a reset, the same sizes get the same
// addresses.
class Arena {
 public:
  Arena(std::shared_ptr<Device> device, MemoryKind kind) : device_(std::move(device)), kind_(kind) {}

  std::byte* take(size_t bytes);
  void reset();
  size_t taken() const { return taken_; }

 private:
  std::shared_ptr<Device> device_;
  MemoryKind kind_;
  std::vector<Allocation> chunks_;
  size_t chunk_ = 0;
  size_t offset_ = 0;
  size_t taken_ = 0;
};

}  // namespace estafet::cuda
