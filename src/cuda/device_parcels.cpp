#include "cuda/device_parcels.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cache_checks.h"
#include "base/error.h"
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

}  // namespace estafet::cuda
