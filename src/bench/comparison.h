#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "bench/workloads.h"

namespace estafet::bench {

// One workload on several servers.
struct Comparison {
  std::string_view workload;
  std::vector<std::vector<double>> runs;  // tokens a second, by server and then by round

  // A server's speed over the first's, in each round.
  std::vector<double> ratios(size_t server) const;
};

// Each round measures every server, in the opposite order to the round before, so that a drift favours none.
std::vector<std::vector<double>> take_turns(int servers, int rounds, const std::function<double(int server)>& measure);

// Warms the servers up first. No prompt is sent twice. Throws if a server fails a workload several times running.
std::vector<Comparison> compare_servers(std::span<const Target> servers, std::span<const Workload> workloads,
                                        int rounds, PromptSource& prompts);

}  // namespace estafet::bench
