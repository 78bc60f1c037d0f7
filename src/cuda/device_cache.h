#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cache_checks.h"
#include "backend/cache_memory.h"
#include "backend/cache_parts.h"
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

class DeviceCache final : public CacheMemory {
 public:
  DeviceCache(std::span<const PartShare> parts, const PageGeometry& geometry, CommandQueue& queue, HostCopier& copier);

  const CacheLayout& layout() const override { return layout_; }
  void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const override;
  void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) override;
  void zero(std::span<const ZeroRun> runs) override;
  void discard(int pool, Range pages) override { memory_.discard(pool, pages); }
  ParcelBuffers* parcel_buffers() override;
  void copy_page(const PageCopy& copy) override;
  void stage(std::span<const CopyRun> runs, std::byte* host) override;

  // Before a step ends: starts what stage() was asked for.
  void finish_staging(HostCopier& copier);

  const Placement& placement(int layer, std::string_view name) const { return parts_.at(layer, name); }
  // Kernels find a page by its slot there, and not by its number.
  PoolMemory& memory() const { return memory_; }
  // Without its tables.
  CellGrid grid(const Placement& placement) const;

 private:
  struct Staged {
    std::vector<CopyRun> runs;
    std::byte* host = nullptr;
  };

  CacheLayout layout_;
  mutable PoolMemory memory_;
  CommandQueue& queue_;
  HostCopier& copier_;
  std::optional<DeviceParcels> parcels_;
  PartIndex parts_{layout_};
  std::vector<Staged> staged_;
};

}  // namespace estafet::cuda
