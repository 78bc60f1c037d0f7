#include "cuda/device_cache.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/types.h"
#include "cache/paged_memory.h"

namespace estafet::cuda {

DeviceCache::DeviceCache(std::span<const PartShare> parts, const PageGeometry& geometry, CommandQueue& queue,
                         HostCopier& copier)
    : layout_(make_layout(parts, geometry)), memory_(layout_, queue, copier), queue_(queue), copier_(copier) {}

void DeviceCache::copy_to_host(std::span<const CopyRun> runs, std::byte* host) const {
  check_sources(layout_, runs);
  memory_.to_host(runs, host);
}

void DeviceCache::copy_from_host(std::span<const CopyRun> runs, const std::byte* host) {
  check_destinations(layout_, runs);
  memory_.from_host(runs, host);
}

void DeviceCache::zero(std::span<const ZeroRun> runs) {
  check_destinations(layout_, runs);
  memory_.zero(runs);
}

ParcelBuffers* DeviceCache::parcel_buffers() {
  if (!parcels_) parcels_.emplace(queue_.device(), layout_, memory_, copier_);
  return &*parcels_;
}

void DeviceCache::copy_page(const PageCopy& copy) {
  memory_.admit({{copy.pool, copy.from}, {copy.pool, copy.to}});
  const std::vector<CopyRun> runs = memory_.located(page_copy_runs(layout_, copy), &CopyRun::source);
  queue_.copy(device_runs(memory_.located(runs, &CopyRun::destination), memory_.memory(), memory_.memory()));
}

void DeviceCache::stage(std::span<const CopyRun> runs, std::byte* host) {
  check_sources(layout_, runs);
  staged_.push_back({{runs.begin(), runs.end()}, host});
}

// The step only packs the rows within the device, which frees the pages for the next one. They cross the bus while
// that runs.
void DeviceCache::finish_staging(HostCopier& copier) {
  constexpr int64_t kUnlimited = int64_t{1} << 62U;
  std::vector<CopyRun> packing;
  std::vector<Staged> crossings;
  int64_t bytes = 0;
  for (const Staged& staged : std::exchange(staged_, {})) {
    for (PackedRuns& lot : pack_runs(staged.runs, kUnlimited, std::numeric_limits<size_t>::max())) {
      for (CopyRun& run : lot.into_buffer) run.destination += bytes;
      for (CopyRun& run : lot.out_of_buffer) run.source += bytes;
      packing.insert(packing.end(), lot.into_buffer.begin(), lot.into_buffer.end());
      crossings.push_back({std::move(lot.out_of_buffer), staged.host});
      bytes += lot.bytes;
    }
  }
  if (bytes == 0) return;
  queue_.reserve(queue_.step().staged, bytes);
  const Global<std::byte> packed = queue_.step().staged.as<std::byte>();
  queue_.copy(device_runs(memory_.located(packing, &CopyRun::source), memory_.memory(), packed));
  queue_.step().on_completion.emplace_back([&copier, packed, crossings = std::move(crossings)] {
    for (const Staged& crossing : crossings) copier.to_host(crossing.runs, packed, crossing.host);
  });
}

CellGrid DeviceCache::grid(const Placement& placement) const {
  return {.base = memory_.base_of(placement),
          .page_stride = placement.page_stride,
          .row_stride = placement.row_stride,
          .head_stride = placement.head_stride,
          .rows_per_page = placement.rows_per_page,
          .cell_bytes = static_cast<int32_t>(placement.part.cell_bytes)};
}

}  // namespace estafet::cuda
