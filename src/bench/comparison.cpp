#include "bench/comparison.h"

#include "base/error.h"
#include "base/log.h"

namespace estafet::bench {
namespace {

// Some servers end a reply early although they ignore the end token, since a model may have several.
double measure_with_retries(const Workload& workload, const Target& server, PromptSource& prompts) {
  constexpr int kAttempts = 4;
  for (int attempt = 1;; ++attempt) {
    try {
      return measured_tokens_per_second(workload, run_workload(workload, server, prompts));
    } catch (const Error& error) {
      if (attempt == kAttempts) fail(error.kind(), "{}, {}", server.url.to_string(), error.what());
      log_warning("{}, {}; trying other prompts", server.url.to_string(), error.what());
    }
  }
}

}  // namespace

std::vector<double> Comparison::ratios(size_t server) const {
  std::vector<double> ratios = runs[server];
  for (size_t round = 0; round < ratios.size(); ++round) ratios[round] /= runs.front()[round];
  return ratios;
}

std::vector<std::vector<double>> take_turns(int servers, int rounds, const std::function<double(int server)>& measure) {
  std::vector<std::vector<double>> runs(servers);
  for (int round = 0; round < rounds; ++round) {
    for (int turn = 0; turn < servers; ++turn) {
      const int server = round % 2 == 0 ? turn : servers - 1 - turn;
      runs[server].push_back(measure(server));
    }
  }
  return runs;
}

std::vector<Comparison> compare_servers(std::span<const Target> servers, std::span<const Workload> workloads,
                                        int rounds, PromptSource& prompts) {
  for (const Target& server : servers) measure_with_retries(kWarmUp, server, prompts);
  std::vector<Comparison> comparisons;
  for (const Workload& workload : workloads) {
    const auto measure = [&](int server) {
      const double speed = measure_with_retries(workload, servers[server], prompts);
      log_info("{}, {}: {:.1f} tokens/s", servers[server].url.to_string(), workload.name, speed);
      return speed;
    };
    comparisons.push_back({workload.name, take_turns(count_of(servers), rounds, measure)});
  }
  return comparisons;
}

}  // namespace estafet::bench
