#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "bench/ceiling.h"
#include "bench/load.h"

namespace estafet::bench {

enum class Figure : uint8_t {
  kPrefill,  // prompt tokens a second, up to the first token
  kDecode,   // output tokens a second, after the first token
  kOverall,  // output tokens a second, over the whole run
};

// Its requests are sent at once.
struct Workload {
  std::string_view name;
  int requests;
  int prompt_tokens;
  int output_tokens;
  Figure figure;
  // Whether it runs unasked.
  bool usual_on_cpu = true;
  bool usual_on_gpu = true;
};

inline constexpr std::array kWorkloads{
    Workload{"prefill-512", 1, 512, 1, Figure::kPrefill},
    Workload{"prefill-4096", 1, 4096, 1, Figure::kPrefill},
    Workload{"decode", 1, 16, 64, Figure::kDecode},
    Workload{"decode-4096", 1, 4096, 64, Figure::kDecode},
    Workload{.name = "serve",
             .requests = 16,
             .prompt_tokens = 256,
             .output_tokens = 128,
             .figure = Figure::kOverall,
             .usual_on_gpu = false},
    Workload{.name = "prefill-2048",
             .requests = 1,
             .prompt_tokens = 2048,
             .output_tokens = 1,
             .figure = Figure::kPrefill,
             .usual_on_cpu = false},
    Workload{.name = "serve-128",
             .requests = 128,
             .prompt_tokens = 1024,
             .output_tokens = 512,
             .figure = Figure::kOverall,
             .usual_on_cpu = false},
};

// Touches the weights and starts the threads.
inline constexpr Workload kWarmUp{"warm-up", 2, 32, 8, Figure::kOverall};

double ceiling_tokens_per_second(const Workload& workload, const Ceiling& ceiling);
double measured_tokens_per_second(const Workload& workload, const LoadTrace& trace);

// Throws if a request fails or comes back short.
LoadTrace run_workload(const Workload& workload, const Target& target, PromptSource& prompts);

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
