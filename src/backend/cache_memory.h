#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/device_bytes.h"
#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet {

// Buffers beside a GPU's cache, from which parcels go to another GPU's without crossing the host. The device computes
// their checksums. One thread calls it, under the rules of CacheMemory's copies, and each call has finished when it
// returns.
class ParcelBuffers {
 public:
  static constexpr int kCount = 8;
  static constexpr int64_t kBytes = int64_t{8} << 20U;

  virtual ~ParcelBuffers() = default;

  // Each of these is about the first `bytes` of one buffer.
  virtual DeviceBytes for_network(int buffer, int64_t bytes) const = 0;
  virtual uint64_t checksum(int buffer, int64_t bytes) = 0;
  virtual void fill(int buffer, std::span<const std::byte> bytes) = 0;

  virtual void pack(std::span<const CopyRun> runs, int buffer) = 0;
  virtual void unpack(std::span<const CopyRun> runs, int buffer) = 0;
};

// A backend's cache memory. Code outside the backend reaches its bytes only through these copies.
class CacheMemory {
 public:
  virtual ~CacheMemory() = default;

  virtual const CacheLayout& layout() const = 0;

  // These have finished when they return. Any thread may call them, on cells that no step in flight writes.
  virtual void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const = 0;
  virtual void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) = 0;
  virtual void zero(std::span<const ZeroRun> runs) = 0;
  // Gives the memory of some pages back until they are next written. Their content is lost.
  virtual void discard(int pool, Range pages) = 0;

  // Null on a device whose memory is the host's. The first call makes them.
  virtual ParcelBuffers* parcel_buffers() { return nullptr; }

  // These take effect in order with the backend's operations, and its thread calls them.
  // Before the plan() of the step that needs the copy.
  virtual void copy_page(const PageCopy& copy) = 0;
  // After a step's forward pass. The bytes are there once that step's wait() has returned.
  virtual void stage(std::span<const CopyRun> runs, std::byte* host) = 0;
};

}  // namespace estafet
