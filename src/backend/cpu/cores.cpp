#include "backend/cpu/cores.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "base/cgroup.h"
#include "base/error.h"
#include "base/types.h"

namespace estafet::cpu {
namespace {

// The lowest-numbered processor that shares this one's physical core.
int core_of(int processor) {
  int first = 0;
  std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor));
  return file >> first ? first : processor;
}

}  // namespace

std::vector<int> allowed_processors() {
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof(mask), &mask) == 0;
  std::vector<int> processors;
  std::vector<int> siblings;
  std::set<int> cores;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    const bool allowed =
        known ? CPU_ISSET(processor, &mask) : processor < std::max<int64_t>(1, std::thread::hardware_concurrency());
    if (allowed) (cores.insert(core_of(processor)).second ? processors : siblings).push_back(processor);
  }
  processors.insert(processors.end(), siblings.begin(), siblings.end());
  return processors;
}

std::optional<double> cpu_quota(const std::filesystem::path& root) {
  std::optional<double> tightest;
  int64_t quota = 0;
  int64_t period = 0;
  const auto tighten = [&] {
    if (quota <= 0 || period <= 0) return;
    const double cores = static_cast<double>(quota) / static_cast<double>(period);
    tightest = std::min(cores, tightest.value_or(cores));
  };
  for (const std::filesystem::path& folder : cgroup_folders(root, "")) {
    if (std::ifstream(folder / "cpu.max") >> quota >> period) tighten();
  }
  for (const std::filesystem::path& folder : cgroup_folders(root, "cpu")) {
    if (std::ifstream(folder / "cpu.cfs_quota_us") >> quota && std::ifstream(folder / "cpu.cfs_period_us") >> period) {
      tighten();
    }
  }
  return tightest;
}

void check_thread_count(int threads) {
  if (threads < 1 || threads > CPU_SETSIZE) {
    fail(ErrorKind::kInvalid, "--threads must be from 1 to {}, not {}", CPU_SETSIZE, threads);
  }
}

}  // namespace estafet::cpu

// A quota rounds down, as a thread too many gets all of them throttled in the middle of a step.
int estafet::default_thread_count() {
  const double processors = count_of(cpu::allowed_processors());
  return static_cast<int>(std::clamp(cpu::cpu_quota().value_or(processors), 1.0, processors));
}
