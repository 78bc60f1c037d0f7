#include "bench/workloads.h"

#include "base/error.h"

namespace estafet::bench {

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

}  // namespace estafet::bench
