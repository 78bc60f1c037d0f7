#pragma once

#include <span>
#include <vector>

#include "backend/cache_checks.h"
#include "backend/cache_memory.h"
#include "backend/cache_parts.h"
#include "cuda/device_parcels.h"
#include "cuda/pool_memory.h"

namespace estafet::cuda {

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
