#include "backend/cpu/roofline.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/machine/topology.h"
#include "base/mapped_memory.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int kRooflineRuns = 5;
constexpr int64_t kPeakRounds = 8'000'000;
// Far more than the caches hold.
constexpr size_t kReadBytes = size_t{512} << 20U;
constexpr size_t kMinReadBytesPerThread = size_t{32} << 20U;

// Does some work on one thread, and returns how much.
using Measured = std::function<double(int thread)>;

void pin_to(int processor) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  CPU_SET(processor, &mask);
  // Where pinning is refused, the threads run unpinned.
  sched_setaffinity(0, sizeof(mask), &mask);
}

// All threads' work over the time from the first start to the last end.
double rate_on_pinned_threads(int threads, const Measured& work) {
  const std::vector<int> processors = cpu::allowed_processors();
  std::vector<Time> starts(threads);
  std::vector<Time> ends(threads);
  std::atomic<double> total = 0;
  std::atomic<int> ready = 0;
  {
    std::vector<std::jthread> team;
    team.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      team.emplace_back([&, thread] {
        pin_to(processors[thread % processors.size()]);
        ++ready;
        const Time deadline = Clock::now() + std::chrono::seconds(1);
        while (ready < threads && Clock::now() < deadline) std::this_thread::yield();
        starts[thread] = Clock::now();
        total += work(thread);
        ends[thread] = Clock::now();
      });
    }
  }
  return total / to_seconds(std::ranges::max(ends) - std::ranges::min(starts));
}

double best_rate(int threads, const Measured& work) {
  double best = 0;
  for (int run = 0; run < kRooflineRuns; ++run) best = std::max(best, rate_on_pinned_threads(threads, work));
  return best;
}

double peak_flops(int threads, const cpu::ProductKernels& products) {
  return best_rate(threads, [&](int /*thread*/) { return products.run_at_peak(kPeakRounds); });
}

template <typename Integers>
double peak_ops(int threads, const Integers& integers) {
  return best_rate(threads, [&](int /*thread*/) { return integers.run_at_peak(kPeakRounds / 2); });
}

void measure_reading(const cpu::Kernels& kernels, Roofline& roofline) {
  const int threads = roofline.threads;
  const size_t share = round_up(std::max(kReadBytes / threads, kMinReadBytesPerThread), size_t{2} << 20U);
  const MappedMemory memory(share * threads);
  // Each thread writes its own share first, which puts it on that thread's NUMA node.
  rate_on_pinned_threads(threads, [&](int thread) {
    std::memset(memory.data() + thread * share, 1, share);
    return 0.0;
  });
  // Which way is fastest depends on the CPU. They take turns, so that each also meets a shared host's quiet moments.
  std::map<std::pair<int, size_t>, std::vector<double>> rates_by_way;
  for (int run = 0; run < kRooflineRuns; ++run) {
    for (const int sweeps : {1, 2, 4, 8}) {
      for (const size_t distance : {0, 1024, 4096}) {
        rates_by_way[{sweeps, distance}].push_back(rate_on_pinned_threads(threads, [&](int thread) {
          kernels.read_memory(memory.data() + thread * share, share, sweeps, distance);
          return static_cast<double>(share);
        }));
      }
    }
  }
  for (auto& [way, rates] : rates_by_way) {
    std::ranges::sort(rates);
    roofline.read_bytes_per_second = std::max(roofline.read_bytes_per_second, rates.back());
    roofline.typical_read_bytes_per_second = std::max(roofline.typical_read_bytes_per_second, rates[kRooflineRuns / 2]);
  }
}

}  // namespace

Roofline measure_roofline(int threads) {
  cpu::check_thread_count(threads);
  const cpu::InstructionSet best = cpu::choose_instruction_set("");
  Roofline roofline{.instruction_set = std::string(best.name), .threads = threads};
  roofline.float32_flops = peak_flops(threads, best.kernels.float32);
  roofline.bfloat16_flops = std::max(roofline.float32_flops, peak_flops(threads, best.kernels.bfloat16));
  roofline.int8_ops = peak_ops(threads, best.quantized.bytes);
  if (best.matrix_unit.run_at_peak != nullptr) {
    roofline.int8_ops = std::max(roofline.int8_ops, peak_ops(threads, best.matrix_unit));
  }
  roofline.int4_ops = std::max(roofline.int8_ops, peak_ops(threads, best.quantized.nibbles));
  measure_reading(best.kernels, roofline);
  return roofline;
}

}  // namespace estafet
