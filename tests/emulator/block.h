#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cuda/kernels/geometry.h"
#include "emulator/memory.h"

// Runs a kernel on the host: one block at a time, with a fiber for each thread.
namespace estafet::emulator {

enum class Order : uint8_t { kForward, kBackward, kShuffled };

// Why a thread has stopped.
enum class Stop : uint8_t {
  kNone,
  kFinished,
  kBlockBarrier,
  kWarpBarrier,
  kExchange,
  kLoadMatrices,
  kLoadTransposed,
  kMultiply
};

struct PendingCopy {
  std::byte* destination = nullptr;
  const std::byte* source = nullptr;
  int bytes = 0;
  int group = 0;
};

struct Thread {
  int index = 0;
  Stop stop = Stop::kNone;
  // The operands of the warp's instruction that it stands at, which the scheduler replaces with the results.
  std::array<uint32_t, 6> words{};
  std::array<float, 4> sums{};
  const std::byte* row = nullptr;
  std::vector<PendingCopy> copies;
  int committed_groups = 0;
};

struct KernelCall {
  void (*run)(const void* arguments) = nullptr;
  const void* arguments = nullptr;
  int threads = 0;
  int blocks = 0;
  int shared_bytes = 0;
};

// What the primitives see of the running kernel.
struct Running {
  const DeviceMemory* memory = nullptr;
  Thread* thread = nullptr;
  int block = 0;
  int blocks = 0;
  std::byte* shared = nullptr;
  int shared_bytes = 0;
};

inline Running running;

// Returns the fault that ended it, if any. One thread at a time calls it.
std::optional<std::string> run_kernel(const KernelCall& call, const DeviceMemory& memory, Order order);

// For the running thread.
void stop_at(Stop stop);
[[noreturn]] void raise_fault(const char* cause);

}  // namespace estafet::emulator
