#include "backend/cpu/machine/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/machine/topology.h"
#include "base/cgroup.h"
#include "base/error.h"
#include "base/types.h"

namespace estafet::cpu {

std::vector<int> allowed_processors() {
  std::vector<int> processors;
  std::vector<int> siblings;
  for (const std::vector<int>& core : Topology().cores()) {
    processors.push_back(core.front());
    siblings.insert(siblings.end(), core.begin() + 1, core.end());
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
  const double cores = count_of(cpu::Topology().cores());
  return static_cast<int>(std::clamp(cpu::cpu_quota().value_or(cores), 1.0, cores));
}

std::vector<int> estafet::processors_by_core() {
  std::vector<int> processors;
  for (const std::vector<int>& core : cpu::Topology().cores()) {
    processors.insert(processors.end(), core.begin(), core.end());
  }
  return processors;
}

int estafet::numa_node_count() { return cpu::Topology().nodes(); }

std::map<int, int> estafet::numa_nodes_of_processors() { return cpu::Topology().nodes_of_processors(); }
