#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/child_process.h"
#include "cli/commands/up_models.h"
#include "router/options.h"

namespace estafet {

inline constexpr const char* kVisibleGpusVariable = "CUDA_VISIBLE_DEVICES";

// The names of the `count` GPUs that CUDA has found under `visible`, the value of CUDA_VISIBLE_DEVICES.
std::vector<std::string> name_gpus(const std::optional<std::string>& visible, int count);

// Gives each instance the next of `gpus`, one for each of its `ranks`, and starts again at the first when they run
// out. No instance gets a GPU twice. `gpus` is not empty.
std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::string>& gpus, const std::vector<int>& ranks);

// One instance of `estafet up`. The command lacks only its --port.
struct PlannedInstance {
  std::string name;  // "decode-0", or with several models "m1-decode-0"
  int model = 0;
  router::Role role = router::Role::kDecode;
  ChildOptions command;
  // Two processes of it can run at once: it has no GPU, port or file to itself.
  bool may_overlap = false;
};

struct Machine {
  std::vector<int> cpus;
  // What one instance would use of them by default.
  int threads = 1;
  std::vector<std::string> gpus;  // see name_gpus()
  std::map<int, int> numa_nodes;  // of each CPU
};

// The key that the instances ask for: the first of the router's own, or none.
std::string instance_key(const Flags& flags);

std::vector<PlannedInstance> plan_instances(std::span<const UpModel> models, const Machine& machine);

}  // namespace estafet
