#pragma once

#include <cstdint>
#include <span>

#include "base/device_bytes.h"
#include "cache/copy_run.h"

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

}  // namespace estafet
