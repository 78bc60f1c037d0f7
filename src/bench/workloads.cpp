#include "bench/workloads.h"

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

double ceiling_tokens_per_second(const Workload& workload, const Ceiling& ceiling) {
  const double prefill = ceiling.prefill_seconds(workload.prompt_tokens);
  if (workload.figure == Figure::kPrefill) return workload.prompt_tokens / prefill;
  const double mean_context = workload.prompt_tokens + workload.output_tokens / 2.0;
  const double step = ceiling.step_seconds(workload.requests, mean_context);
  if (workload.figure == Figure::kDecode) return workload.requests / step;
  return workload.requests * workload.output_tokens /
         (workload.requests * prefill + (workload.output_tokens - 1) * step);
}

double measured_tokens_per_second(const Workload& workload, const LoadTrace& trace) {
  const RequestTrace& request = trace.requests.front();
  if (workload.figure == Figure::kPrefill) return request.prompt_tokens / request.time_to_first_token();
  // A reply that came in one piece shows no pace of its own.
  if (workload.figure == Figure::kDecode && request.time_per_output_token() > 0) {
    return 1 / request.time_per_output_token();
  }
  return summarize(trace).output_tokens_per_second;
}

LoadTrace run_workload(const Workload& workload, const Target& target, PromptSource& prompts) {
  const Load load{.requests = workload.requests,
                  .prompt_tokens = workload.prompt_tokens,
                  .output_tokens = workload.output_tokens,
                  .concurrency = workload.requests};
  LoadTrace trace = run_load(target, load, prompts);
  for (const RequestTrace& request : trace.requests) {
    if (!request.error.empty()) fail(ErrorKind::kUnavailable, "{}: a request failed: {}", workload.name, request.error);
    if (request.output_tokens() != workload.output_tokens) {
      fail(ErrorKind::kUnavailable, "{}: a reply has {} tokens, not {}", workload.name, request.output_tokens(),
           workload.output_tokens);
    }
  }
  return trace;
}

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
