#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "cache/copy_run.h"
#include "cuda/memory.h"

namespace estafet::cuda {

// Moves scattered runs between the device and any host memory, on a stream of its own, beside the steps. A kernel packs
// them on the device, so that they cross the bus as one piece of pinned memory. Two buffers take turns, so that the
// host's own copy overlaps the next crossing. Any thread may call it, and each call has finished when it returns.
class HostCopier {
 public:
  // `threads` share the host's side of to_host().
  HostCopier(const std::shared_ptr<Device>& device, int threads);

  void to_host(std::span<const CopyRun> runs, Global<std::byte> source, std::byte* host);
  void from_host(std::span<const CopyRun> runs, const std::byte* host, Global<std::byte> destination);
  void upload(std::span<const std::byte> bytes, Global<std::byte> destination);
  void within_device(std::span<const DeviceRun> runs);

  static constexpr int64_t kBufferBytes = int64_t{4} << 20U;
  static constexpr size_t kMostRuns = 4096;

 private:
  struct Buffer {
    // Each has kMostRuns runs, and then the data.
    Allocation pinned;
    Allocation device;
    std::shared_ptr<Marker> done;
    std::vector<CopyRun> arrived;  // from the data to `host`, once it is done
    std::byte* host = nullptr;
  };

  // Waits for its last use, and completes that.
  void settle(Buffer& buffer);
  Buffer& next_buffer();
  void finish();
  void launch_runs(Buffer& buffer, std::span<const DeviceRun> runs);

  std::mutex mutex_;
  ThreadPool pool_;
  std::unique_ptr<Stream> stream_;
  std::array<Buffer, 2> buffers_;
  size_t turn_ = 0;
};

// Runs whose pieces lie one after another in a buffer.
struct PackedRuns {
  std::vector<CopyRun> into_buffer;
  std::vector<CopyRun> out_of_buffer;
  int64_t bytes = 0;
};

// Cuts runs into lots of at most `most_bytes`, which is a multiple of kCopyBytes, and `most_runs`.
std::vector<PackedRuns> pack_runs(std::span<const CopyRun> runs, int64_t most_bytes, size_t most_runs);

std::vector<DeviceRun> device_runs(std::span<const CopyRun> runs, Global<const std::byte> source,
                                   Global<std::byte> destination);

}  // namespace estafet::cuda
