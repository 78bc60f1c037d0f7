#include "cuda/device_cache.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/types.h"
#include "cache/paged_memory.h"
#include "cuda/kernels/checksum.h"

namespace estafet::cuda {
namespace {

constexpr int64_t kChecksumBytesPerBlock = int64_t{16} << 10U;
constexpr int kSumsPerBlock = kRowThreads / kWarpSize;
constexpr size_t kMostSums = ParcelBuffers::kBytes / kChecksumBytesPerBlock * kSumsPerBlock;

}  // namespace

DeviceParcels::DeviceParcels(std::shared_ptr<Device> device, const CacheLayout& layout, PoolMemory& cache,
                             HostCopier& copier)
    : device_(std::move(device)),
      layout_(layout),
      cache_(cache),
      copier_(copier),
      stream_(device_->make_stream()),
      memory_(device_, MemoryKind::kDevice, kCount * kBytes),
      sums_(device_, MemoryKind::kDevice, kMostSums * sizeof(uint64_t)),
      pinned_sums_(device_, MemoryKind::kPinned, sums_.size()) {}

DeviceBytes DeviceParcels::for_network(int buffer, int64_t bytes) const {
  ESTAFET_CHECK(buffer >= 0 && buffer < kCount && bytes > 0 && bytes <= kBytes);
  return device_->for_network(start_of(buffer).address, bytes);
}

uint64_t DeviceParcels::checksum(int buffer, int64_t bytes) {
  ESTAFET_CHECK(bytes > 0 && bytes <= kBytes);
  const auto blocks = static_cast<int>(ceil_div(bytes, kChecksumBytesPerBlock));
  const std::span sums(reinterpret_cast<uint64_t*>(pinned_sums_.data()), size_t{kSumsPerBlock} * blocks);
  stream_->launch(make_launch(kChecksum, blocks, 0,
                              ChecksumArguments{start_of(buffer).as<const uint64_t>(), sums_.as<uint64_t>(), bytes}));
  stream_->copy(sums.data(), sums_.data(), sums.size_bytes());
  stream_->mark()->wait();
  return std::accumulate(sums.begin(), sums.end(), uint64_t{0});
}

void DeviceParcels::fill(int buffer, std::span<const std::byte> bytes) { copier_.upload(bytes, start_of(buffer)); }

void DeviceParcels::pack(std::span<const CopyRun> runs, int buffer) {
  check_sources(layout_, runs);
  cache_.to_device(runs, start_of(buffer));
}

void DeviceParcels::unpack(std::span<const CopyRun> runs, int buffer) {
  check_destinations(layout_, runs);
  cache_.from_device(runs, start_of(buffer));
}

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
