#include "base/thread_spacing.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

namespace estafet {
namespace {

constexpr int kUnknownProcessor = -1;
constexpr auto kMoveInterval = std::chrono::milliseconds(2);

bool machine_is_busy() {
  double average = 0;
  int runnable = 0;
  std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
  return runnable > sysconf(_SC_NPROCESSORS_ONLN);
}

}  // namespace

ThreadSpacing::ThreadSpacing(int threads) : processors_(threads), next_attempts_(threads) {
  std::fill(processors_.begin(), processors_.end(), kUnknownProcessor);
}

void ThreadSpacing::arrive(int thread) {
  const int processor = sched_getcpu();
  if (processors_[thread] != processor) processors_[thread] = processor;
  const auto own = processors_.begin() + thread;
  if (processor == kUnknownProcessor || std::find(processors_.begin(), own, processor) == own) return;
  const Time now = Clock::now();
  if (now < next_attempts_[thread]) return;
  next_attempts_[thread] = now + kMoveInterval;
  move_to_free_processor();
  processors_[thread] = sched_getcpu();
}

void ThreadSpacing::move_to_free_processor() const {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t unused = allowed;
  for (const int processor : processors_) {
    if (processor != kUnknownProcessor) CPU_CLR(processor, &unused);
  }
  if (CPU_COUNT(&unused) == 0 || machine_is_busy()) return;
  if (sched_setaffinity(0, sizeof(unused), &unused) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace estafet
