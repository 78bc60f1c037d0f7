#include "cuda/command_queue.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/types.h"

namespace estafet::cuda {

const Graph* GraphCache::find(uint64_t key, std::span<const Launch> launches, Stream& stream) {
  constexpr size_t kMostGraphs = 128;
  static_assert(std::has_unique_object_representations_v<Launch>);
  Entry& entry = entries_[key];
  entry.last_use = ++uses_;
  if (entry.launches.size() == launches.size() &&
      std::memcmp(entry.launches.data(), launches.data(), launches.size_bytes()) == 0) {
    if (!entry.graph) entry.graph = stream.capture(launches);
    return entry.graph.get();
  }
  entry.launches.assign(launches.begin(), launches.end());
  entry.graph.reset();
  if (entries_.size() > kMostGraphs) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_use; }));
  }
  return nullptr;
}

CommandQueue::CommandQueue(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      stream_(device_->make_stream()),
      steady_{{device_, MemoryKind::kDevice}},
      varying_{{device_, MemoryKind::kDevice}},
      resources_{std::make_shared<StepResources>(device_)},
      step_(resources_.front()) {}

void wait_unless_failed(const std::function<void()>& wait) noexcept {
  try {
    wait();
  } catch (const Error& error) {
    log_debug("Not waiting for a GPU that has failed: {}", error.what());
  }
}

void CommandQueue::drain() noexcept {
  wait_unless_failed([this] { stream_->mark()->wait(); });
}

Global<std::byte> CommandQueue::upload_bytes(std::span<const std::byte> bytes, Upload kind) {
  if (bytes.empty()) return {};
  UploadArea& area = kind == Upload::kSteady ? steady_ : varying_;
  const size_t size = round_up<size_t>(bytes.size(), kCopyBytes);
  std::byte* source = (kind == Upload::kSteady ? step_->steady : step_->varying).take(size);
  std::byte* destination = area.memory.take(size);
  std::ranges::copy(bytes, source);
  PendingUpload* last = area.pending.empty() ? nullptr : &area.pending.back();
  if (last != nullptr && last->source + last->bytes == source && last->destination + last->bytes == destination) {
    last->bytes += size;
  } else {
    area.pending.push_back({destination, source, size});
  }
  return {destination};
}

const std::byte* CommandQueue::download_bytes(const void* source, size_t bytes) {
  if (bytes == 0) return nullptr;
  flush();
  std::byte* destination = step_->varying.take(bytes);
  stream_->copy(destination, source, bytes);
  return destination;
}

// Runs differ from step to step, so they stay out of graphs.
void CommandQueue::copy(std::span<const DeviceRun> runs) {
  if (runs.empty()) return;
  if (!launches_.empty()) flush();
  launches_.push_back(make_copy_launch(runs, upload(runs, Upload::kVarying)));
  repeats_ = false;
}

void CommandQueue::copy_steadily(std::span<const DeviceRun> runs) {
  if (!runs.empty()) launches_.push_back(make_copy_launch(runs, upload(runs, Upload::kSteady)));
}

void CommandQueue::launch_with(Collective& group, const Launch& launch) {
  if (group_ != nullptr && group_ != &group) repeats_ = false;
  group_ = &group;
  launches_.push_back(launch);
}

Stream& CommandQueue::stream() {
  flush();
  return *stream_;
}

// NCCL wants a call captured on all of its ranks or on none. Under one key, their caches decide alike.
const Graph* CommandQueue::find_graph() {
  const uint64_t own = checksum(launches_.data(), std::span(launches_).size_bytes());
  if (group_ == nullptr) return graphs_.find(own, launches_, *stream_);
  const std::vector<uint64_t> all = gather_values(*group_, own);
  return group_graphs_.find(checksum(all.data(), std::span(all).size_bytes()), launches_, *stream_);
}

bool CommandQueue::reserve(Allocation& buffer, size_t bytes) {
  if (bytes <= buffer.size()) return false;
  const size_t size = std::max(bytes, buffer.size() + buffer.size() / 4);
  step_->retired.push_back(std::exchange(buffer, Allocation(device_, MemoryKind::kDevice, size)));
  return true;
}

void CommandQueue::flush() {
  for (UploadArea* area : {&steady_, &varying_}) {
    for (const PendingUpload& upload : area->pending) stream_->copy(upload.destination, upload.source, upload.bytes);
    area->pending.clear();
  }
  if (launches_.empty()) return;
  if (const Graph* graph = std::exchange(repeats_, false) ? find_graph() : nullptr) {
    stream_->replay(*graph);
  } else {
    for (const Launch& launch : launches_) stream_->launch(launch);
  }
  launches_.clear();
  group_ = nullptr;
}

std::shared_ptr<Marker> CommandQueue::mark() {
  flush();
  return stream_->mark();
}

// The device's side of the uploads is reused at once, since the next step's copies come after this step's kernels.
std::shared_ptr<StepResources> CommandQueue::end_step() {
  step_->end = mark();
  steady_.memory.reset();
  varying_.memory.reset();
  auto unused = std::ranges::find(resources_, 1, &std::shared_ptr<StepResources>::use_count);
  if (unused == resources_.end()) unused = resources_.insert(unused, std::make_shared<StepResources>(device_));
  (*unused)->steady.reset();
  (*unused)->varying.reset();
  return std::exchange(step_, *unused);
}

}  // namespace estafet::cuda
