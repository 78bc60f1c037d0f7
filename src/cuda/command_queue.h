#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/collective.h"
#include "cuda/launches.h"
#include "cuda/memory.h"
#include "cuda/runtime.h"

namespace estafet::cuda {

// Finds a graph by the very launches that it would replace, arguments included. So a graph cannot be stale: when a
// buffer moves, the old graph is never found again.
class GraphCache {
 public:
  // Null the first time that it sees these launches, since many never come again. `key` is a hash of them.
  const Graph* find(uint64_t key, std::span<const Launch> launches, Stream& stream);

 private:
  struct Entry {
    std::vector<Launch> launches;
    std::unique_ptr<Graph> graph;
    int64_t last_use = 0;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  int64_t uses_ = 0;
};

// What must last until a step has run.
struct StepResources {
  explicit StepResources(const std::shared_ptr<Device>& device)
      : steady(device, MemoryKind::kPinned), varying(device, MemoryKind::kPinned) {}

  Arena steady;
  Arena varying;
  Allocation staged;                // on the device
  std::vector<Allocation> retired;  // buffers that the step outgrew
  std::vector<std::function<void()>> on_completion;
  std::shared_ptr<Marker> end;
};

// Calls `wait` for a destructor, and swallows a device's fault: one that has failed runs nothing more to wait for.
void wait_unless_failed(const std::function<void()>& wait) noexcept;

// A step's work for the device. Launches are gathered until a flush, which can then replay them as one graph.
class CommandQueue {
 public:
  // An upload is steady if its size depends only on how many tokens each sequence has in the step. Steps of one shape
  // then find it at one address, which a graph needs.
  enum class Upload : uint8_t { kSteady, kVarying };

  explicit CommandQueue(std::shared_ptr<Device> device);

  const std::shared_ptr<Device>& device() const { return device_; }
  int multiprocessors() const { return device_->info().multiprocessors; }
  StepResources& step() { return *step_; }

  template <typename Arguments>
  void launch(KernelId kernel, int blocks, int shared_bytes, const Arguments& arguments) {
    if (blocks > 0) launches_.push_back(make_launch(kernel, blocks, shared_bytes, arguments));
  }

  // For a launch that every rank of `group` makes. They then replay it from a graph all together, or not at all.
  void launch_with(Collective& group, const Launch& launch);
  // Flushes, for work that is no launch.
  Stream& stream();

  // The results of these three last for the step.
  template <typename T>
  Global<const T> upload(std::span<const T> values, Upload kind) {
    return upload_bytes(std::as_bytes(values), kind).template as<const T>();
  }

  template <typename T>
  Global<T> scratch(size_t count) {
    return {reinterpret_cast<T*>(varying_.memory.take(count * sizeof(T)))};
  }

  // Readable once the work so far has run.
  template <typename T>
  std::span<const T> download(Global<T> source, size_t count) {
    return {reinterpret_cast<const T*>(download_bytes(source.address, count * sizeof(T))), count};
  }

  void copy(std::span<const DeviceRun> runs);
  // For runs that every step of one shape has, which may stay in its graph.
  void copy_steadily(std::span<const DeviceRun> runs);
  // Grows a buffer if need be, which loses its content. True if it did.
  bool reserve(Allocation& buffer, size_t bytes);

  // Whether the launches up to the next flush are worth a graph.
  void expect_repeats(bool expected) { repeats_ = expected; }
  void forget_group_graphs() { group_graphs_ = {}; }
  void flush();
  std::shared_ptr<Marker> mark();
  // Waits for the work that it has started, so that memory can be released.
  void drain() noexcept;
  // The caller waits for the step's `end` before it lets go of the result.
  std::shared_ptr<StepResources> end_step();

 private:
  struct PendingUpload {
    std::byte* destination;
    const std::byte* source;
    size_t bytes;
  };

  struct UploadArea {
    Arena memory;
    std::vector<PendingUpload> pending;
  };

  Global<std::byte> upload_bytes(std::span<const std::byte> bytes, Upload kind);
  const std::byte* download_bytes(const void* source, size_t bytes);
  const Graph* find_graph();

  std::shared_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
  UploadArea steady_;
  UploadArea varying_;
  std::vector<std::shared_ptr<StepResources>> resources_;  // those that nobody else holds are free
  std::shared_ptr<StepResources> step_;
  std::vector<Launch> launches_;
  Collective* group_ = nullptr;  // that has a part in `launches_`
  GraphCache graphs_;
  GraphCache group_graphs_;
  bool repeats_ = false;
};

}  // namespace estafet::cuda
