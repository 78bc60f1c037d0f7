#pragma once

#include <cstddef>
#include <span>

#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet {

// A backend's cache memory. Code outside the backend reaches its bytes only through these copies, which have
// finished when they return. Any thread may call them, also during a step, on cells that the step does not write.
class CacheMemory {
 public:
  virtual ~CacheMemory() = default;

  virtual const CacheLayout& layout() const = 0;
  virtual void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const = 0;
  virtual void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) = 0;
  virtual void zero(std::span<const ZeroRun> runs) = 0;
  virtual void copy_page(const PageCopy& copy) = 0;
  // Gives the memory of some pages back until they are next written. Their content is lost.
  virtual void discard(int pool, Range pages) = 0;
};

}  // namespace estafet
