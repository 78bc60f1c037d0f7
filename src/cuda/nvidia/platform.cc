// The runtime interface on NVIDIA's runtime library, which is linked statically and finds the driver when first called.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/types.h"
#include "cuda/nvidia/entry_points.h"
#include "cuda/runtime.h"

namespace estafet::cuda {
namespace {

constexpr int kHopper = 90;
// No step comes near this, so a device that takes longer has hung.
constexpr auto kLongestWait = std::chrono::seconds(120);

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or CUTLASS would take it for its own
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::kTooLarge : ErrorKind::kUnavailable, "the GPU failed to {}: {}",
       action, cudaGetErrorString(status));
}

std::unordered_map<KernelId, EntryPoint>& entry_points() {
  static std::unordered_map<KernelId, EntryPoint> table;
  return table;
}

// The current device belongs to the thread, so every entry from outside names it.
void select(int device) { check(cudaSetDevice(device), "start"); }

class NvidiaMarker final : public Marker {
 public:
  NvidiaMarker(int device, cudaStream_t stream) : device_(device) {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "make an event");
    check(cudaEventRecord(event_, stream), "record an event");
  }

  ~NvidiaMarker() override {
    cudaSetDevice(device_);
    cudaEventDestroy(event_);
  }

  bool reached() override {
    select(device_);
    const cudaError_t status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) check(status, "finish its work");
    return status == cudaSuccess;
  }

  // It polls, since the runtime's own wait has no limit. Sleeping would cost a short step a tenth of its time.
  void wait() override {
    const Time start = Clock::now();
    while (!reached()) {
      const Duration waited = Clock::now() - start;
      if (waited > kLongestWait) {
        fail(ErrorKind::kUnavailable, "the GPU has not answered for {} s", kLongestWait.count());
      }
      waited < std::chrono::milliseconds(2) ? std::this_thread::yield()
                                            : std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

 private:
  int device_;
  cudaEvent_t event_ = nullptr;
};

struct NvidiaGraph final : Graph {
  ~NvidiaGraph() override {
    if (executable != nullptr) cudaGraphExecDestroy(executable);
  }

  cudaGraphExec_t executable = nullptr;
};

class NvidiaStream final : public Stream {
 public:
  NvidiaStream(int device, int multiprocessors) : device_(device), multiprocessors_(multiprocessors) {
    select(device_);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  }

  ~NvidiaStream() override {
    cudaSetDevice(device_);
    cudaStreamDestroy(stream_);
  }

  void launch(const Launch& launch) override {
    select(device_);
    if (launch.kernel == kLibraryCall) {
      LibraryCall library;
      std::memcpy(&library, launch.arguments.data(), sizeof library);
      library.call(library, stream_);
      return;
    }
    if (launch.kernel == kLibraryProduct) {
      ProductArguments product;
      std::memcpy(&product, launch.arguments.data(), sizeof product);
      if (launch_hopper_product(product, multiprocessors_, stream_)) return;
      fail(ErrorKind::kUnavailable, "CUTLASS failed to launch a product of {} x {} x {}", product.tokens,
           product.outputs, product.depth);
    }
    const EntryPoint& entry = entry_points().at(launch.kernel);
    void* arguments = const_cast<std::byte*>(launch.arguments.data());
    check(cudaLaunchKernel(entry.function, dim3(launch.blocks), dim3(entry.threads), &arguments, launch.shared_bytes,
                           stream_),
          "launch a kernel");
  }

  // The mode lets other threads copy and allocate meanwhile.
  std::unique_ptr<Graph> capture(std::span<const Launch> launches) override {
    select(device_);
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "begin a graph");
    cudaGraph_t recorded = nullptr;
    try {
      for (const Launch& each : launches) launch(each);
    } catch (const Error&) {
      if (cudaStreamEndCapture(stream_, &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
      throw;
    }
    check(cudaStreamEndCapture(stream_, &recorded), "end a graph");
    auto graph = std::make_unique<NvidiaGraph>();
    const cudaError_t status = cudaGraphInstantiate(&graph->executable, recorded, 0);
    cudaGraphDestroy(recorded);
    check(status, "prepare a graph");
    return graph;
  }

  void replay(const Graph& graph) override {
    select(device_);
    check(cudaGraphLaunch(static_cast<const NvidiaGraph&>(graph).executable, stream_), "launch a graph");
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    select(device_);
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_), "copy");
  }

  std::shared_ptr<Marker> mark() override {
    select(device_);
    return std::make_shared<NvidiaMarker>(device_, stream_);
  }

  void* handle() override {
    select(device_);
    return stream_;
  }

 private:
  int device_;
  int multiprocessors_;
  cudaStream_t stream_ = nullptr;
};

class NvidiaDevice final : public Device {
 public:
  NvidiaDevice(int index, DeviceInfo info) : index_(index), info_(std::move(info)) {
    select(index_);
    for (const auto& [kernel, entry] : entry_points()) {
      check(cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes),
            "load its kernels");
    }
  }

  const DeviceInfo& info() const override { return info_; }

  MemoryInfo memory() override {
    select(index_);
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "report its memory");
    return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
  }

  void* allocate(MemoryKind kind, size_t bytes) override {
    select(index_);
    void* memory = nullptr;
    check(kind == MemoryKind::kDevice ? cudaMalloc(&memory, bytes) : cudaMallocHost(&memory, bytes), "allocate memory");
    return memory;
  }

  void release(MemoryKind kind, void* memory) noexcept override {
    cudaSetDevice(index_);
    kind == MemoryKind::kDevice ? cudaFree(memory) : cudaFreeHost(memory);
  }

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<NvidiaStream>(index_, info_.multiprocessors);
  }

  void* nccl_function(const char* name) override {
    const char* path = std::getenv("VLLM_NCCL_SO_PATH");
    void* library = dlopen(path != nullptr && *path != '\0' ? path : "libnccl.so.2", RTLD_NOW);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr) fail(ErrorKind::kUnavailable, "VLLM_NCCL_SO_PATH can name its library ({})", dlerror());
    return function;
  }

 private:
  int index_;
  DeviceInfo info_;
};

class NvidiaPlatform final : public Platform {
 public:
  NvidiaPlatform() noexcept { linked_platform = this; }

  int device_count() override {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) fail(ErrorKind::kUnavailable, "no NVIDIA driver is installed");
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
      fail(ErrorKind::kUnavailable, "the NVIDIA driver supports CUDA {}.{}, and this build needs one for CUDA {}",
           driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    if (status != cudaErrorNoDevice) check(status, "start");
    return count;
  }

  DeviceInfo describe(int index) override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe itself");
    const int architecture = 10 * properties.major + properties.minor;
    return {properties.name, architecture, properties.multiProcessorCount, architecture == kHopper,
            std::to_array(properties.uuid.bytes)};
  }

  std::unique_ptr<Device> open(int index) override { return std::make_unique<NvidiaDevice>(index, describe(index)); }
};

NvidiaPlatform platform;

}  // namespace

void add_entry_point(KernelId kernel, EntryPoint entry) { ESTAFET_CHECK(entry_points().emplace(kernel, entry).second); }

}  // namespace estafet::cuda
