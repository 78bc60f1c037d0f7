#pragma once

#include "backend/cache_memory.h"
#include "cuda/pool_memory.h"

namespace estafet::cuda {

class DeviceParcels final : public ParcelBuffers {
 public:
  DeviceParcels(std::shared_ptr<Device> device, const CacheLayout& layout, PoolMemory& cache, HostCopier& copier);

  DeviceBytes for_network(int buffer, int64_t bytes) const override;
  uint64_t checksum(int buffer, int64_t bytes) override;
  void fill(int buffer, std::span<const std::byte> bytes) override;
  void pack(std::span<const CopyRun> runs, int buffer) override;
  void unpack(std::span<const CopyRun> runs, int buffer) override;

 private:
  Global<std::byte> start_of(int buffer) const { return memory_.as<std::byte>() + buffer * kBytes; }

  std::shared_ptr<Device> device_;
  const CacheLayout& layout_;
  PoolMemory& cache_;
  HostCopier& copier_;
  std::unique_ptr<Stream> stream_;
  Allocation memory_;  // one allocation, so that a peer maps it once
  Allocation sums_;
  Allocation pinned_sums_;
};

}  // namespace estafet::cuda
