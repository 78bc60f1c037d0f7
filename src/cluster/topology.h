#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/parallel.h"

namespace estafet {

// How a server's ranks divide the work. They are numbered by replica, then by stage, then by tensor share.
struct Topology {
  int tensor = 1;
  int stages = 1;
  int replicas = 1;  // data-parallel ranks, each with an engine of its own
  bool spreads_experts = false;

  int ranks_per_replica() const { return tensor * stages; }
  int ranks() const { return replicas * ranks_per_replica(); }
  int replica_of(int rank) const { return rank / ranks_per_replica(); }
  Range ranks_of(Range some_replicas) const {
    return {some_replicas.begin * ranks_per_replica(), some_replicas.end * ranks_per_replica()};
  }
  // How many consecutive replicas step together.
  int replicas_in_step() const { return spreads_experts ? replicas : 1; }

  Sharding sharding_of(int rank) const;
  // The ranks that share `rank`'s layers, itself included, in the order of their places.
  std::vector<int> tensor_group(int rank) const;
  std::vector<int> expert_group(int rank) const;
  // Whether it is the one rank of its replica that reports the sampled tokens.
  bool reports_tokens(int rank) const { return rank % ranks_per_replica() == ranks_per_replica() - tensor; }

  // As in "rank 5 (data 1, stage 0, tensor 1)".
  std::string describe(int rank) const;
};

// As in "rank 3" or "ranks 1, 8-15". `ranks` ascend.
std::string describe_ranks(std::span<const int> ranks);

}  // namespace estafet
