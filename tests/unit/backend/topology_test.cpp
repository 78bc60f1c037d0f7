#include "backend/cpu/machine/topology.h"

#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"

namespace estafet {
namespace {

using CoreList = std::vector<std::vector<int>>;

// Numbered as Linux does: one processor of every core, then their siblings.
constexpr const char* kTwoSockets = "pack:2 [numa] core:2 l2:1(size=524288) pu:2(indexes=0,4,1,5,2,6,3,7)";

std::vector<int> first_processors(int count) {
  std::vector<int> processors(count);
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
}

TEST(Topology, GroupsTheAllowedProcessorsByCore) {
  EXPECT_EQ(cpu::Topology(kTwoSockets, first_processors(8)).cores(), (CoreList{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(cpu::Topology(kTwoSockets, std::vector{1, 5, 6}).cores(), (CoreList{{1, 5}, {6}}));
  EXPECT_EQ(cpu::Topology("pu:2", first_processors(2)).cores(), (CoreList{{0}, {1}}));
}

TEST(Topology, CountsOnlyNodesWithProcessorsOfTheirOwn) {
  EXPECT_EQ(cpu::Topology(kTwoSockets, first_processors(8)).nodes(), 2);
  EXPECT_EQ(cpu::Topology(kTwoSockets, std::vector{2, 7}).nodes(), 1);
  EXPECT_EQ(cpu::Topology("pack:2 [numa] [numa] pu:2", first_processors(4)).nodes(), 2);
}

TEST(Topology, NumbersNodesAlikeUnderAnyMask) {
  using Nodes = std::map<int, int>;
  EXPECT_EQ(cpu::Topology(kTwoSockets, std::vector{1, 6}).nodes_of_processors(), (Nodes{{1, 0}, {6, 1}}));
  EXPECT_EQ(cpu::Topology(kTwoSockets, std::vector{2, 7}).nodes_of_processors(), (Nodes{{2, 1}, {7, 1}}));
}

TEST(Topology, KeepsOneNode) {
  cpu::Topology topology(kTwoSockets, first_processors(7));
  topology.keep_node(1);
  EXPECT_EQ(topology.cores(), (CoreList{{2, 6}, {3}}));
  EXPECT_EQ(topology.nodes(), 1);
  EXPECT_THAT([] { make_cpu_backend({.numa_node = numa_node_count()}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("no NUMA node")));
}

TEST(Topology, DividesASharedCacheAmongItsCores) {
  EXPECT_EQ(cpu::Topology(kTwoSockets, first_processors(8)).second_level_bytes(), 524288);
  EXPECT_EQ(cpu::Topology("l2:1(size=2097152) core:4 pu:1", first_processors(4)).second_level_bytes(), 524288);
}

}  // namespace
}  // namespace estafet
