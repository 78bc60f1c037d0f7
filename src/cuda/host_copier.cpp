#include "cuda/host_copier.h"

#include <algorithm>

#include "base/types.h"
#include "cache/copy_run.h"
#include "cuda/launches.h"

namespace estafet::cuda {
namespace {

constexpr int64_t kRunBytes = HostCopier::kMostRuns * sizeof(DeviceRun);

// Some of a run's pieces, or some of each piece's bytes where they are few.
CopyRun share_of(CopyRun run, int part, int parts) {
  const bool by_pieces = run.count >= parts;
  int64_t& extent = by_pieces ? run.count : run.bytes;
  const int64_t first = extent * part / parts;
  extent = extent * (part + 1) / parts - first;
  run.source += by_pieces ? first * run.source_stride : first;
  run.destination += by_pieces ? first * run.destination_stride : first;
  return run;
}

}  // namespace

std::vector<PackedRuns> pack_runs(std::span<const CopyRun> runs, int64_t most_bytes, size_t most_runs) {
  std::vector<PackedRuns> lots;
  // No piece of `run` is larger than a lot.
  const auto add = [&](CopyRun run) {
    while (run.count > 0) {
      if (lots.empty() || lots.back().bytes + run.bytes > most_bytes || lots.back().into_buffer.size() == most_runs) {
        lots.emplace_back();
      }
      PackedRuns& lot = lots.back();
      const int64_t count = std::min(run.count, (most_bytes - lot.bytes) / run.bytes);
      lot.into_buffer.push_back({run.source, lot.bytes, run.bytes, count, run.source_stride, run.bytes});
      lot.out_of_buffer.push_back({lot.bytes, run.destination, run.bytes, count, run.bytes, run.destination_stride});
      lot.bytes += round_up<int64_t>(count * run.bytes, kCopyBytes);
      run.source += count * run.source_stride;
      run.destination += count * run.destination_stride;
      run.count -= count;
    }
  };
  for (const CopyRun& run : runs) {
    for (int64_t done = 0; done < run.bytes; done += most_bytes) {
      add({run.source + done, run.destination + done, std::min(most_bytes, run.bytes - done), run.count,
           run.source_stride, run.destination_stride});
    }
  }
  return lots;
}

std::vector<DeviceRun> device_runs(std::span<const CopyRun> runs, Global<const std::byte> source,
                                   Global<std::byte> destination) {
  std::vector<DeviceRun> placed;
  placed.reserve(runs.size());
  for (const CopyRun& run : runs) {
    placed.push_back({source + run.source, destination + run.destination, run.bytes, run.count, run.source_stride,
                      run.destination_stride});
  }
  return placed;
}

HostCopier::HostCopier(const std::shared_ptr<Device>& device, int threads)
    : pool_(threads), stream_(device->make_stream()) {
  for (Buffer& buffer : buffers_) {
    buffer.pinned = Allocation(device, MemoryKind::kPinned, kRunBytes + kBufferBytes);
    buffer.device = Allocation(device, MemoryKind::kDevice, kRunBytes + kBufferBytes);
  }
}

void HostCopier::to_host(std::span<const CopyRun> runs, Global<std::byte> source, std::byte* host) {
  const std::scoped_lock lock(mutex_);
  for (PackedRuns& lot : pack_runs(runs, kBufferBytes, kMostRuns)) {
    Buffer& buffer = next_buffer();
    launch_runs(buffer, device_runs(lot.into_buffer, source, buffer.device.as<std::byte>() + kRunBytes));
    stream_->copy(buffer.pinned.data() + kRunBytes, buffer.device.data() + kRunBytes, lot.bytes);
    buffer.done = stream_->mark();
    buffer.arrived = std::move(lot.out_of_buffer);
    buffer.host = host;
  }
  finish();
}

void HostCopier::from_host(std::span<const CopyRun> runs, const std::byte* host, Global<std::byte> destination) {
  const std::scoped_lock lock(mutex_);
  for (const PackedRuns& lot : pack_runs(runs, kBufferBytes, kMostRuns)) {
    Buffer& buffer = next_buffer();
    copy_runs(lot.into_buffer, host, buffer.pinned.data() + kRunBytes);
    stream_->copy(buffer.device.data() + kRunBytes, buffer.pinned.data() + kRunBytes, lot.bytes);
    launch_runs(buffer, device_runs(lot.out_of_buffer, buffer.device.as<std::byte>() + kRunBytes, destination));
    buffer.done = stream_->mark();
  }
  finish();
}

void HostCopier::upload(std::span<const std::byte> bytes, Global<std::byte> destination) {
  const CopyRun run{.bytes = std::ssize(bytes)};
  from_host({&run, 1}, bytes.data(), destination);
}

void HostCopier::within_device(std::span<const DeviceRun> runs) {
  const std::scoped_lock lock(mutex_);
  for (size_t first = 0; first < runs.size(); first += kMostRuns) {
    Buffer& buffer = next_buffer();
    launch_runs(buffer, runs.subspan(first, std::min(kMostRuns, runs.size() - first)));
    buffer.done = stream_->mark();
  }
  finish();
}

void HostCopier::settle(Buffer& buffer) {
  const std::vector<CopyRun> arrived = std::exchange(buffer.arrived, {});
  if (const std::shared_ptr<Marker> done = std::move(buffer.done)) done->wait();
  pool_.run(arrived.empty() ? 0 : pool_.size(), [&](int part, int /*thread*/) {
    for (const CopyRun& run : arrived) {
      const CopyRun share = share_of(run, part, pool_.size());
      copy_runs({&share, 1}, buffer.pinned.data() + kRunBytes, buffer.host);
    }
  });
}

HostCopier::Buffer& HostCopier::next_buffer() {
  Buffer& buffer = buffers_.at(turn_++ % buffers_.size());
  settle(buffer);
  return buffer;
}

void HostCopier::finish() {
  for (size_t count = 0; count < buffers_.size(); ++count) next_buffer();
}

void HostCopier::launch_runs(Buffer& buffer, std::span<const DeviceRun> runs) {
  std::ranges::copy(std::as_bytes(runs), buffer.pinned.data());
  stream_->copy(buffer.device.data(), buffer.pinned.data(), runs.size_bytes());
  stream_->launch(make_copy_launch(runs, buffer.device.as<const DeviceRun>()));
}

}  // namespace estafet::cuda
