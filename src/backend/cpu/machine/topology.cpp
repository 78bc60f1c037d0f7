#include "backend/cpu/machine/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/system_resources.h"
#include "base/types.h"

namespace estafet::cpu {
namespace {

constexpr int64_t kCommonSecondLevelBytes = int64_t{1} << 20U;

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), &hwloc_bitmap_free}; }

hwloc_topology* load_tree(const char* description) {
  hwloc_topology* tree = nullptr;
  ESTAFET_CHECK(hwloc_topology_init(&tree) == 0);
  ESTAFET_CHECK(description == nullptr || hwloc_topology_set_synthetic(tree, description) == 0);
  // Otherwise hwloc moves this thread to every processor in turn, also to those outside its mask.
  hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(tree) != 0) {
    hwloc_topology_destroy(tree);
    fail(ErrorKind::kUnavailable, "cannot read the machine's cores: check /sys and any HWLOC_ variables");
  }
  return tree;
}

void keep_processors(hwloc_topology* tree, const Bitmap& processors) {
  hwloc_topology_restrict(tree, processors.get(), HWLOC_RESTRICT_FLAG_REMOVE_CPULESS);
}

// Nodes with the same processors, such as ordinary memory and an expansion card's, count as the first of them.
std::vector<hwloc_obj_t> nodes_of(hwloc_topology* tree) {
  std::vector<hwloc_obj_t> nodes;
  const Bitmap covered = empty_bitmap();
  for (hwloc_obj_t node = nullptr; (node = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    if (hwloc_bitmap_isincluded(node->cpuset, covered.get()) != 0) continue;
    hwloc_bitmap_or(covered.get(), covered.get(), node->cpuset);
    nodes.push_back(node);
  }
  return nodes;
}

}  // namespace

Topology::Topology() : tree_(load_tree(nullptr), &hwloc_topology_destroy) {
  const Bitmap mask = empty_bitmap();
  if (hwloc_get_cpubind(tree_.get(), mask.get(), HWLOC_CPUBIND_THREAD) == 0) keep_processors(tree_.get(), mask);
}

Topology::Topology(const char* description, std::span<const int> allowed)
    : tree_(load_tree(description), &hwloc_topology_destroy) {
  const Bitmap mask = empty_bitmap();
  for (const int processor : allowed) hwloc_bitmap_set(mask.get(), processor);
  keep_processors(tree_.get(), mask);
}

std::vector<std::vector<int>> Topology::cores() const {
  std::vector<std::vector<int>> cores;
  hwloc_obj_t last_core = nullptr;
  for (hwloc_obj_t unit = nullptr; (unit = hwloc_get_next_obj_by_type(tree_.get(), HWLOC_OBJ_PU, unit)) != nullptr;) {
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(tree_.get(), HWLOC_OBJ_CORE, unit);
    if (core == nullptr || core != last_core) cores.emplace_back();
    cores.back().push_back(static_cast<int>(unit->os_index));
    last_core = core;
  }
  return cores;
}

int Topology::nodes() const { return count_of(nodes_of(tree_.get())); }

std::map<int, int> Topology::nodes_of_processors() const {
  std::map<int, int> nodes;
  for (const hwloc_obj* node : nodes_of(tree_.get())) {
    for (int processor = -1; (processor = hwloc_bitmap_next(node->cpuset, processor)) >= 0;) {
      nodes.try_emplace(processor, static_cast<int>(node->os_index));
    }
  }
  return nodes;
}

int64_t Topology::second_level_bytes() const {
  const hwloc_obj* cache = hwloc_get_obj_by_type(tree_.get(), HWLOC_OBJ_L2CACHE, 0);
  if (cache == nullptr || cache->attr->cache.size == 0) return kCommonSecondLevelBytes;
  const int sharers = hwloc_get_nbobjs_inside_cpuset_by_type(tree_.get(), cache->cpuset, HWLOC_OBJ_CORE);
  return static_cast<int64_t>(cache->attr->cache.size) / std::max(sharers, 1);
}

void Topology::keep_node(int node) {
  const std::vector<hwloc_obj_t> nodes = nodes_of(tree_.get());
  if (node < 0 || node >= count_of(nodes)) {
    fail(ErrorKind::kInvalid, "there is no NUMA node {}: this process may use {}, from 0 on", node, nodes.size());
  }
  keep_processors(tree_.get(), {hwloc_bitmap_dup(nodes[node]->cpuset), &hwloc_bitmap_free});
}

void Topology::bind_process() const {
  hwloc_set_cpubind(tree_.get(), hwloc_topology_get_topology_cpuset(tree_.get()), HWLOC_CPUBIND_PROCESS);
}

// With one node, the threads that fill the memory put it there.
void Topology::spread(std::span<std::byte> memory) const {
  const std::vector<hwloc_obj_t> nodes = nodes_of(tree_.get());
  if (nodes.size() < 2) return;
  const Bitmap set = empty_bitmap();
  hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
  if (hwloc_get_membind(tree_.get(), set.get(), &policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) != 0) return;
  if (policy != HWLOC_MEMBIND_DEFAULT && policy != HWLOC_MEMBIND_FIRSTTOUCH) return;
  hwloc_bitmap_zero(set.get());
  for (const hwloc_obj* node : nodes) hwloc_bitmap_set(set.get(), node->os_index);
  hwloc_set_area_membind(tree_.get(), memory.data(), memory.size(), set.get(), HWLOC_MEMBIND_INTERLEAVE,
                         HWLOC_MEMBIND_BYNODESET);
}

// True of Zen 4, which is the part of its family that has AVX-512.
bool sweeps_best_unaided() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amdfam19h") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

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
