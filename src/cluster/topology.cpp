#include "cluster/topology.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

namespace estafet {

Sharding Topology::sharding_of(int rank) const {
  Sharding sharding{.tensor = {rank % tensor, tensor}, .stage = {rank / tensor % stages, stages}};
  if (spreads_experts) sharding.expert = {replica_of(rank) * tensor + sharding.tensor.index, replicas * tensor};
  return sharding;
}

std::vector<int> Topology::tensor_group(int rank) const {
  std::vector<int> group(tensor);
  std::iota(group.begin(), group.end(), rank - rank % tensor);
  return group;
}

std::vector<int> Topology::expert_group(int rank) const {
  std::vector<int> group;
  for (int replica = 0; replica < replicas; ++replica) {
    const std::vector<int> peers = tensor_group(replica * ranks_per_replica() + rank % ranks_per_replica());
    group.insert(group.end(), peers.begin(), peers.end());
  }
  return group;
}

std::string Topology::describe(int rank) const {
  const Sharding sharding = sharding_of(rank);
  std::vector<std::string> places;
  if (replicas > 1) places.push_back(fmt::format("data {}", replica_of(rank)));
  if (stages > 1) places.push_back(fmt::format("stage {}", sharding.stage.index));
  if (tensor > 1) places.push_back(fmt::format("tensor {}", sharding.tensor.index));
  return places.size() > 1 ? fmt::format("rank {} ({})", rank, fmt::join(places, ", ")) : fmt::format("rank {}", rank);
}

std::string describe_ranks(std::span<const int> ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

}  // namespace estafet
