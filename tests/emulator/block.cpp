#include "emulator/block.h"

#include <algorithm>
#include <bit>
#include <boost/context/fiber.hpp>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <span>

#include "emulator/fragments.h"

namespace estafet::emulator {
namespace {

using boost::context::fiber;
using cuda::kWarpSize;

constexpr size_t kStackBytes = size_t{64} << 10U;

// It runs one thread of one block after another.
struct Worker : Thread {
  fiber own;
  fiber scheduler;
};

using Warp = std::array<Worker*, kWarpSize>;

float element_of(const Thread& lane, int first_word, int value) {
  const uint32_t word = lane.words[first_word + value / 2];
  return std::bit_cast<float>(value % 2 == 0 ? word << 16U : word & 0xffff0000U);
}

// The terms are summed before they join the sums, as on the hardware, but each addition rounds to nearest.
void multiply(const Warp& warp) {
  using Row = float __attribute__((vector_size(cuda::kMmaColumns * sizeof(float))));
  float a[cuda::kMmaRows][cuda::kMmaDepth];
  Row b[cuda::kMmaDepth];
  for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma unroll
    for (int value = 0; value < 8; ++value) {
      a[place_in_a(lane, value).row][place_in_a(lane, value).column] = element_of(*warp[lane], 0, value);
    }
#pragma unroll
    for (int value = 0; value < 4; ++value) {
      b[place_in_b(lane, value).row][place_in_b(lane, value).column] = element_of(*warp[lane], 4, value);
    }
  }
  Row products[cuda::kMmaRows] = {};
  for (int row = 0; row < cuda::kMmaRows; ++row) {
    for (int term = 0; term < cuda::kMmaDepth; ++term) products[row] += a[row][term] * b[term];
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma unroll
    for (int value = 0; value < 4; ++value) {
      warp[lane]->sums[value] += products[place_in_sums(lane, value).row][place_in_sums(lane, value).column];
    }
  }
}

void load_rows(const Warp& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int word = 0; word < 4; ++word) {
      const Coordinate from = place_in_rows(lane, 2 * word);
      std::memcpy(&warp[lane]->words[word], warp[from.row]->row + 2 * from.column, sizeof(uint32_t));
    }
  }
}

void load_columns(const Warp& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    auto* halves = reinterpret_cast<std::byte*>(warp[lane]->words.data());
    for (int value = 0; value < 8; ++value) {
      const Coordinate from = place_in_columns(lane, value);
      std::memcpy(halves + 2 * value, warp[from.row]->row + 2 * from.column, sizeof(uint16_t));
    }
  }
}

void exchange(const Warp& warp) {
  for (int lane = 0; lane < kWarpSize; ++lane) warp[lane]->words[2] = warp[lane ^ warp[lane]->words[1]]->words[0];
}

class Scheduler {
 public:
  std::optional<std::string> run(const KernelCall& call, const DeviceMemory& memory, Order order) {
    call_ = call;
    order_ = order;
    running = {.memory = &memory, .blocks = call.blocks, .shared = shared_.data(), .shared_bytes = call.shared_bytes};
    while (static_cast<int>(workers_.size()) < call.threads) add_worker();
    for (const int block : ordered(call.blocks)) {
      run_block(block);
      if (fault == nullptr) continue;
      workers_.clear();  // they stand in the middle of the kernel
      return std::exchange(fault, nullptr);
    }
    return std::nullopt;
  }

  const char* fault = nullptr;

 private:
  void add_worker() {
    Worker& worker = workers_.emplace_back();
    worker.index = static_cast<int>(workers_.size()) - 1;
    // Stacks of one size would all compete for the same cache sets.
    boost::context::fixedsize_stack stack(kStackBytes + worker.index % kWarpSize * 256);
    worker.own = fiber(std::allocator_arg, stack, [this, &worker](fiber&& scheduler) -> fiber {
      worker.scheduler = std::move(scheduler);
      while (true) {
        call_.run(call_.arguments);
        stop_at(Stop::kFinished);
      }
    });
  }

  std::vector<int> ordered(int count) {
    std::vector<int> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    if (order_ == Order::kBackward) std::ranges::reverse(indices);
    if (order_ == Order::kShuffled) std::ranges::shuffle(indices, random_);
    return indices;
  }

  // Each warp runs as far ahead of the others as the barriers let it, which is what shows a missing one.
  void run_block(int block) {
    running.block = block;
    std::memset(shared_.data(), 0xff, call_.shared_bytes + kGuardBytes);
    for (int index = 0; index < call_.threads; ++index) {
      workers_[index].copies.clear();
      workers_[index].committed_groups = 0;
    }
    const int warps = call_.threads / kWarpSize;
    for (int finished = 0; finished < warps && fault == nullptr;) {
      const std::vector<int> lanes = ordered(kWarpSize);
      for (const int warp : ordered(warps)) {
        if (fault == nullptr && run_warp(warp, lanes) == Stop::kFinished) ++finished;
      }
      if (fault == nullptr && finished % warps != 0) {
        fault = "a deadlock: some warps wait at a barrier that others left";
      }
    }
    const std::span guard(shared_.data() + call_.shared_bytes, kGuardBytes);
    if (std::ranges::count(guard, std::byte{0xff}) != kGuardBytes) fault = "a write past the block's shared memory";
  }

  Stop run_warp(int index, std::span<const int> lanes) {
    Warp warp;
    for (int lane = 0; lane < kWarpSize; ++lane) warp[lane] = &workers_[index * kWarpSize + lane];
    while (true) {
      for (const int lane : lanes) {
        running.thread = warp[lane];
        warp[lane]->own = std::move(warp[lane]->own).resume();
        if (fault != nullptr) return Stop::kNone;
      }
      const Stop stop = warp[0]->stop;
      if (!std::ranges::all_of(warp, [&](const Worker* lane) { return lane->stop == stop; })) {
        fault = "a deadlock: the lanes of a warp wait for different things";
        return Stop::kNone;
      }
      if (stop == Stop::kFinished || stop == Stop::kBlockBarrier) return stop;
      if (stop == Stop::kMultiply) multiply(warp);
      if (stop == Stop::kLoadMatrices) load_rows(warp);
      if (stop == Stop::kLoadTransposed) load_columns(warp);
      if (stop == Stop::kExchange) exchange(warp);
    }
  }

  static constexpr int kGuardBytes = 256;

  KernelCall call_;
  Order order_ = Order::kForward;
  std::minstd_rand random_;
  std::deque<Worker> workers_;
  alignas(128) std::array<std::byte, cuda::kMostSharedBytes + kGuardBytes> shared_{};
};

// Never destroyed, since a thread may still be in a kernel when the process exits.
Scheduler& scheduler() {
  static auto* const kScheduler = new Scheduler;
  return *kScheduler;
}

}  // namespace

std::optional<std::string> run_kernel(const KernelCall& call, const DeviceMemory& memory, Order order) {
  return scheduler().run(call, memory, order);
}

void stop_at(Stop stop) {
  auto& worker = static_cast<Worker&>(*running.thread);
  worker.stop = stop;
  worker.scheduler = std::move(worker.scheduler).resume();
}

void raise_fault(const char* cause) {
  scheduler().fault = cause;
  stop_at(Stop::kNone);
  std::abort();  // a thread that faulted is never resumed
}

}  // namespace estafet::emulator
