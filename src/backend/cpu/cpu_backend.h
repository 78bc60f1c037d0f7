#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/linear.h"

namespace estafet {

class SharedStore;

struct CpuOptions {
  int threads = 0;                 // the caller's included; 0 is default_thread_count()
  DType dtype = DType::kBFloat16;  // of the weights and the cache: bfloat16 or float32
  // The highest instruction set to use. If empty, ESTAFET_CPU_ISA says; if that is empty too, there is no cap.
  std::string instruction_set;
  // Weights that arrive as integer codes of at most as many bits stay as they are.
  Quantization quantization = Quantization::kNone;
  bool float8_cache = false;
  // Below numa_node_count(). It binds the whole process, and so its memory, to that node. Without it, weights are
  // interleaved over all nodes.
  std::optional<int> numa_node;
  // If there is one, packed weights are kept there, once for all its clients that run on the same NUMA nodes.
  std::shared_ptr<SharedStore> shared_weights;
};

Capabilities cpu_capabilities();

// Throws Error for an unknown instruction set, an unsupported dtype, or a thread count or node out of range.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

// What a weight of a plain checkpoint takes in memory, with its share of any scales. See LinearSource::sensitive.
double bytes_per_weight(const CpuOptions& options, bool sensitive);

// The physical cores that this process may use, given its affinity mask and its cgroup's CPU quota.
int default_thread_count();

// The processors in the affinity mask. Those that share a core, a cache or a NUMA node are neighbours.
std::vector<int> processors_by_core();

// The NUMA nodes that have processors in the affinity mask.
int numa_node_count();
// The node of each of those processors.
std::map<int, int> numa_nodes_of_processors();

// The names of the instruction sets that this machine runs, emulated ones included.
std::vector<std::string> cpu_instruction_sets();

}  // namespace estafet
