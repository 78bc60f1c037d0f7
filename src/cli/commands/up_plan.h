#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/child_process.h"
#include "cli/flags/flags.h"
#include "router/options.h"

namespace estafet {

// One instance of `estafet up`. The command lacks only its --port.
struct PlannedInstance {
  std::string name;  // "decode-0"
  router::Role role = router::Role::kDecode;
  ChildOptions command;
};

struct Machine {
  std::vector<int> cpus;
  // What one instance would use of them by default.
  int threads = 1;
  std::vector<std::string> gpus;  // see name_gpus()
  std::map<int, int> numa_nodes;  // of each CPU
};

// Those of `router` and of `serve`, with --prefill and --decode as counts.
FlagTable up_flags();

// Makes --kv-transfer-mode and the connector in --kv-transfer-config agree, and checks all that needs no model.
// Throws an Error that names the flag.
void settle_up_flags(Flags& flags);

// The key that the instances ask for: the first of the router's own, or none.
std::string instance_key(const Flags& flags);

// Takes settled flags.
std::vector<PlannedInstance> plan_instances(const Flags& flags, const Machine& machine);

}  // namespace estafet
