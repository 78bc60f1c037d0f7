#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/mapped_memory.h"

namespace estafet::cpu {

// Page-aligned memory that grows to the largest request, and loses its content when it does.
class Scratch {
 public:
  template <typename T>
  T* reserve(int64_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > memory_.size()) memory_ = MappedMemory(std::bit_ceil(bytes));
    return reinterpret_cast<T*>(memory_.data());
  }

 private:
  MappedMemory memory_;
};

}  // namespace estafet::cpu
