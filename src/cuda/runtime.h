#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/device_bytes.h"
#include "cuda/kernels/arguments.h"

// All that the back end asks of a GPU's runtime. NVIDIA's implements it, and so does the emulator of the tests.
// Every call may throw Error: kTooLarge if memory is short, and kUnavailable after a device fault.
namespace estafet::cuda {

inline constexpr int kOldestArchitecture = 80;

struct DeviceInfo {
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int multiprocessors = 0;
  bool has_library_product = false;
  std::array<char, 16> identity{};  // the same in every process, and on no other GPU
};

struct MemoryInfo {
  int64_t free = 0;
  int64_t total = 0;
};

// Stands for the product of the platform's library, which takes ProductArguments with no codes, bank, bias, norm or
// epilogue.
inline constexpr KernelId kLibraryProduct = kernel_id("library product");

// Stands for a call of the host that adds work to the stream whose handle it is given, as NCCL's do.
inline constexpr KernelId kLibraryCall = kernel_id("library call");

struct LibraryCall {
  void (*call)(const LibraryCall& self, void* stream) = nullptr;
  const void* context = nullptr;
  Global<std::byte> memory;
  int64_t bytes = 0;
};

inline constexpr int kMostArgumentBytes = 448;

struct Launch {
  KernelId kernel = KernelId::kCopy;
  int32_t blocks = 0;
  int32_t shared_bytes = 0;
  int32_t argument_bytes = 0;
  std::array<std::byte, kMostArgumentBytes> arguments{};
};

// A point in a stream. Any thread may use it.
class Marker {
 public:
  virtual ~Marker() = default;
  virtual bool reached() = 0;
  virtual void wait() = 0;
};

// Launches that were recorded, with their arguments.
class Graph {
 public:
  virtual ~Graph() = default;
};

// Work that the device does in order, at some time after the call. One thread at a time uses it.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(const Launch& launch) = 0;
  virtual std::unique_ptr<Graph> capture(std::span<const Launch> launches) = 0;
  // The graph may be destroyed at once.
  virtual void replay(const Graph& graph) = 0;
  // Between any two of device and pinned memory.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual std::shared_ptr<Marker> mark() = 0;
  // As a library knows it. Its device becomes the thread's current one.
  virtual void* handle() = 0;
};

enum class MemoryKind : uint8_t { kDevice, kPinned };

// Any thread may use it.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual MemoryInfo memory() = 0;
  // Aligned to 256 bytes, with unspecified content.
  virtual void* allocate(MemoryKind kind, size_t bytes) = 0;
  // No work that uses the memory may be pending.
  virtual void release(MemoryKind kind, void* memory) noexcept = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual DeviceBytes for_network(std::byte* memory, size_t bytes) { return {memory, bytes}; }
  // Throws if NCCL cannot be loaded, or lacks the function.
  virtual void* nccl_function(const char* name) = 0;
};

class Platform {
 public:
  virtual ~Platform() = default;

  // Throws Error if there is no usable driver.
  virtual int device_count() = 0;
  // It takes none of the GPU's memory, as opening it does.
  virtual DeviceInfo describe(int index) = 0;
  virtual std::unique_ptr<Device> open(int index) = 0;
};

// Null in a program that links no platform. One that is linked sets it before main().
inline Platform* linked_platform = nullptr;

}  // namespace estafet::cuda
