#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "emulator/memory.h"

namespace estafet::emulator {

using Fault = std::optional<std::string>;
// It runs with the machine's mutex held.
using Work = std::function<Fault()>;

// What all of the process's devices share. One kernel runs at a time.
struct Machine {
  std::mutex mutex;
  DeviceMemory memory;
  std::map<const std::byte*, size_t> pinned;
  std::map<int, int64_t> allocated;  // by GPU

  // Null unless the range is device or pinned memory.
  std::byte* find(const void* address, size_t bytes) const {
    if (std::byte* found = memory.find(address, bytes)) return found;
    const auto* first = static_cast<const std::byte*>(address);
    auto above = pinned.upper_bound(first);
    if (above == pinned.begin()) return nullptr;
    --above;
    return first + bytes <= above->first + above->second ? const_cast<std::byte*>(first) : nullptr;
  }
};

inline Machine& machine() {
  static auto* const kMachine = new Machine;
  return *kMachine;
}

// What a stream's handle points to.
class WorkSink {
 public:
  virtual ~WorkSink() = default;

  virtual void add(Work work) = 0;
  virtual bool is_capturing() const = 0;
};

}  // namespace estafet::emulator
