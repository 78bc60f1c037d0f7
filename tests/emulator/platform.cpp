// The runtime interface on the emulator. A stream's work runs only when something waits for it, which is the latest
// that a GPU may run it, so host code that forgets a wait fails here every time.
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <ranges>
#include <string_view>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cuda/runtime.h"
#include "emulator/kernels.h"
#include "emulator/machine.h"
#include "emulator/nccl.h"
#include "emulator/settings.h"

namespace estafet::emulator {
namespace {

using cuda::MemoryKind;

bool has_appeared(const std::string& file) { return !file.empty() && access(file.c_str(), F_OK) == 0; }

// As on a GPU, a fault ends all of the device's work for good.
struct Health {
  Fault fault;

  void check() const {
    if (fault) fail(ErrorKind::kUnavailable, "the GPU failed to finish its work: {}", *fault);
  }
};

struct Queue {
  std::shared_ptr<Health> health;
  std::mutex running;  // a collective lets go of the machine while it waits
  std::deque<Work> work;
  int64_t done = 0;
};

class EmulatedMarker final : public cuda::Marker {
 public:
  explicit EmulatedMarker(std::shared_ptr<Queue> queue)
      : queue_(std::move(queue)), position_(queue_->done + std::ssize(queue_->work)) {}

  // Each question runs one more piece of work, so that polling ends, but seldom at the first try.
  bool reached() override {
    if (has_passed()) return true;
    const std::scoped_lock running(queue_->running);
    const std::scoped_lock lock(machine().mutex);
    if (queue_->done >= position_ || queue_->health->fault) return false;
    if (Fault fault = queue_->work.front()()) queue_->health->fault = std::move(fault);
    queue_->work.pop_front();
    ++queue_->done;
    return false;
  }

  void wait() override {
    while (!reached()) continue;
  }

 private:
  bool has_passed() const {
    const std::scoped_lock lock(machine().mutex);
    queue_->health->check();
    return queue_->done >= position_;
  }

  std::shared_ptr<Queue> queue_;
  int64_t position_;
};

struct EmulatedGraph final : cuda::Graph {
  std::vector<Work> work;
};

class EmulatedStream final : public cuda::Stream, public WorkSink {
 public:
  explicit EmulatedStream(std::shared_ptr<Health> health) { queue_->health = std::move(health); }

  void launch(const cuda::Launch& launch) override {
    if (launch.kernel == cuda::kLibraryCall) {
      cuda::LibraryCall library;
      std::memcpy(&library, launch.arguments.data(), sizeof library);
      library.call(library, handle());
      return;
    }
    add([launch, captured = is_capturing()] {
      ++(captured ? counts().replayed_launches : counts().launches);
      return run(launch);
    });
  }

  std::unique_ptr<cuda::Graph> capture(std::span<const cuda::Launch> launches) override {
    auto graph = std::make_unique<EmulatedGraph>();
    captured_.emplace();
    for (const cuda::Launch& each : launches) launch(each);
    graph->work = std::exchange(captured_, std::nullopt).value();
    return graph;
  }

  void replay(const cuda::Graph& graph) override {
    add([work = static_cast<const EmulatedGraph&>(graph).work]() -> Fault {
      ++counts().replays;
      for (const Work& each : work) {
        if (Fault fault = each()) return fault;
      }
      return std::nullopt;
    });
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    add([=]() -> Fault {
      std::byte* to = machine().find(destination, bytes);
      const std::byte* from = machine().find(source, bytes);
      if (to == nullptr || from == nullptr) return "a copy of memory that is neither the device's nor pinned";
      if (from == source) counts().uploaded_bytes += static_cast<int64_t>(bytes);
      std::memcpy(to, from, bytes);
      return std::nullopt;
    });
  }

  std::shared_ptr<cuda::Marker> mark() override {
    const std::scoped_lock lock(machine().mutex);
    queue_->health->check();
    return std::make_shared<EmulatedMarker>(queue_);
  }

  void* handle() override {
    if (!nudger_.joinable()) nudger_ = std::jthread([this](const std::stop_token& stop) { nudge(stop); });
    return static_cast<WorkSink*>(this);
  }

  bool is_capturing() const override { return captured_.has_value(); }

  void add(Work work) override {
    if (captured_) {
      captured_->push_back(std::move(work));
      return;
    }
    const std::scoped_lock lock(machine().mutex);
    queue_->health->check();
    queue_->work.push_back(std::move(work));
  }

 private:
  // Other ranks may wait for a stream that a library has used, so its work also runs once it is old.
  void nudge(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    try {
      for (auto old = mark(); !stop.stop_requested(); old = mark()) {
        std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
        if (!stop.stop_requested()) old->wait();
      }
    } catch (const Error& error) {
      log_debug("The stream's user will hear of this too: {}", error.what());
    }
  }

  static Fault run(const cuda::Launch& launch) {
    if (has_appeared(settings().fault_file)) return "an uncorrectable memory error";
    return execute(launch, machine().memory);
  }

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::optional<std::vector<Work>> captured_;
  std::jthread nudger_;
};

class EmulatedDevice final : public cuda::Device {
 public:
  EmulatedDevice(int gpu, cuda::DeviceInfo info) : gpu_(gpu), info_(std::move(info)) {}

  const cuda::DeviceInfo& info() const override { return info_; }

  cuda::MemoryInfo memory() override {
    const std::scoped_lock lock(machine().mutex);
    return {total_ - machine().allocated[gpu_], total_};
  }

  void* allocate(MemoryKind kind, size_t bytes) override {
    const std::scoped_lock lock(machine().mutex);
    health_->check();
    if (kind == MemoryKind::kPinned) {
      auto* memory = static_cast<std::byte*>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
      machine().pinned[memory] = bytes;
      return memory;
    }
    int64_t& allocated = machine().allocated[gpu_];
    if (static_cast<int64_t>(bytes) > total_ - allocated) {
      fail(ErrorKind::kTooLarge, "the GPU failed to allocate memory: out of memory");
    }
    allocated += static_cast<int64_t>(bytes);
    return machine().memory.allocate(bytes);
  }

  void release(MemoryKind kind, void* memory) noexcept override {
    const std::scoped_lock lock(machine().mutex);
    if (kind == MemoryKind::kPinned) {
      ESTAFET_CHECK(machine().pinned.erase(static_cast<std::byte*>(memory)) == 1);
      std::free(memory);
      return;
    }
    const size_t bytes = machine().memory.release(memory);
    ESTAFET_CHECK(bytes > 0);
    machine().allocated[gpu_] -= static_cast<int64_t>(bytes);
  }

  std::unique_ptr<cuda::Stream> make_stream() override { return std::make_unique<EmulatedStream>(health_); }

  // UCX then runs as it would, but on the host's memory.
  DeviceBytes for_network(std::byte* memory, size_t bytes) override {
    const std::scoped_lock lock(machine().mutex);
    std::byte* found = machine().memory.find(memory, bytes);
    ESTAFET_CHECK(found != nullptr);
    if (has_appeared(settings().damage_file)) found[bytes - 1] ^= std::byte{1};
    return {found, bytes, /*is_cuda=*/false};
  }

  void* nccl_function(const char* name) override { return emulator::nccl_function(name); }

 private:
  int gpu_;
  cuda::DeviceInfo info_;
  int64_t total_ = settings().memory_mib << 20U;
  std::shared_ptr<Health> health_ = std::make_shared<Health>();
};

// As with NVIDIA's runtime, the list ends at the first entry that names no GPU.
std::vector<int> visible_gpus() {
  std::vector<int> gpus;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    for (int gpu = 0; gpu < settings().gpus; ++gpu) gpus.push_back(gpu);
    return gpus;
  }
  for (const auto entry : std::views::split(std::string_view(list), ',')) {
    if (entry.size() != 1 || entry[0] < '0' || entry[0] - '0' >= settings().gpus) break;
    gpus.push_back(entry[0] - '0');
  }
  return gpus;
}

class EmulatedPlatform final : public cuda::Platform {
 public:
  EmulatedPlatform() noexcept { cuda::linked_platform = this; }

  int device_count() override {
    if (settings().gpus < 0) fail(ErrorKind::kUnavailable, "no NVIDIA driver is installed");
    return static_cast<int>(visible_gpus().size());
  }

  cuda::DeviceInfo describe(int index) override {
    return {.name = fmt::format("emulated GPU {}", visible_gpus().at(index)),
            .architecture = settings().architecture,
            .multiprocessors = settings().multiprocessors,
            .has_library_product = settings().architecture == 90,
            .identity = {static_cast<char>(visible_gpus().at(index))}};
  }

  std::unique_ptr<cuda::Device> open(int index) override {
    return std::make_unique<EmulatedDevice>(visible_gpus().at(index), describe(index));
  }
};

EmulatedPlatform platform;

}  // namespace
}  // namespace estafet::emulator
