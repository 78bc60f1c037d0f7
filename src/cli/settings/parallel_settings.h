#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/endpoint.h"
#include "base/types.h"
#include "checkpoint/config.h"
#include "cli/flags/flags.h"
#include "cluster/topology.h"

namespace estafet {

// Which ranks a server has, and which of them this host runs.
struct ParallelSettings {
  Topology topology;
  Range local_ranks{0, 1};
  bool headless = false;
  Endpoint head;             // as the flags name it
  std::string port_setting;  // the flag that sets its port
  Duration patience{};
  std::string secret;  // of the head's port; random on one host, unless the user has one

  bool spans_hosts() const { return headless || local_ranks.size() < topology.ranks(); }
  bool has_workers() const { return spans_hosts() || topology.ranks() > 1; }
};

FlagTable parallel_flags();

// Adds to `notices` whatever has no effect. Throws an Error that names the flag at fault.
ParallelSettings read_parallel_settings(const Flags& flags, std::vector<std::string>& notices);

// Throws if this host is headless, for a command that needs the engine.
void require_head(const ParallelSettings& parallel, std::string_view command);

// Throws an Error with the sizes that would work, unless `topology` divides the model.
void check_topology(const Topology& topology, const ModelConfig& config);

}  // namespace estafet
