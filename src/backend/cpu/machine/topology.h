#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

struct hwloc_topology;

namespace estafet::cpu {

// The cores, caches and NUMA nodes in the calling thread's affinity mask, as hwloc sees them.
// Placing is advice: where the system refuses, all works the same.
class Topology {
 public:
  Topology();
  // A made-up machine, such as "numa:2 core:4 pu:2", of which `allowed` are the processors that may be used.
  Topology(const char* description, std::span<const int> allowed);

  // The processors of each physical core. Cores that share a node or a cache are neighbours.
  std::vector<std::vector<int>> cores() const;
  int nodes() const;
  // Both by the system's numbers, which do not depend on the mask.
  std::map<int, int> nodes_of_processors() const;
  // Of one core, or a common size if the system does not say.
  int64_t second_level_bytes() const;

  // Drops all but one of the nodes(). Throws kInvalid if there is no such node.
  void keep_node(int node);
  // Lets every thread of this process run on any of the cores, and on no others.
  void bind_process() const;
  // Spreads memory that has not been touched evenly over the nodes, unless the process was started with a policy.
  void spread(std::span<std::byte> memory) const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> tree_;
};

// Whether a core that does little else reads one sweep in order faster if nothing is fetched ahead for it.
bool sweeps_best_unaided();

// The processors in this thread's affinity mask: one of each physical core first, then their siblings.
std::vector<int> allowed_processors();

// The tightest CPU quota of the enclosing cgroups (v1 or v2), in cores. `root` holds proc/ and sys/.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

// Throws kInvalid unless it is a number of threads that can be run.
void check_thread_count(int threads);

}  // namespace estafet::cpu
