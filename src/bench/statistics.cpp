#include "bench/statistics.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace estafet::bench {
namespace {

double quantile_of_sorted(const std::vector<double>& samples, double fraction) {
  const double rank = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(rank);
  const size_t above = std::min(below + 1, samples.size() - 1);
  return std::lerp(samples[below], samples[above], rank - static_cast<double>(below));
}

}  // namespace

int RequestTrace::output_tokens() const {
  int total = 0;
  for (const Chunk& chunk : chunks) total += chunk.tokens;
  return total;
}

double RequestTrace::time_per_output_token() const {
  const int later_tokens = output_tokens() - chunks.front().tokens;
  return later_tokens > 0 ? (chunks.back().time - chunks.front().time) / later_tokens : 0;
}

Distribution distribution_of(std::vector<double> samples) {
  if (samples.empty()) return {};
  std::ranges::sort(samples);
  return {quantile_of_sorted(samples, 0.5), quantile_of_sorted(samples, 0.99), samples.back()};
}

LoadSummary summarize(const LoadTrace& trace, const LatencyGoals& goals) {
  LoadSummary summary{.seconds = trace.seconds};
  std::vector<double> waits;
  std::vector<double> gaps;
  for (const RequestTrace& request : trace.requests) {
    if (!request.error.empty()) {
      if (summary.failed++ == 0) summary.first_error = request.error;
      continue;
    }
    ++summary.completed;
    summary.prompt_tokens_per_second += request.prompt_tokens / trace.seconds;
    summary.output_tokens_per_second += request.output_tokens() / trace.seconds;
    if (request.time_to_first_token() <= goals.time_to_first_token &&
        request.time_per_output_token() <= goals.time_per_output_token) {
      summary.good_requests_per_second += 1 / trace.seconds;
    }
    waits.push_back(request.time_to_first_token());
    for (size_t index = 1; index < request.chunks.size(); ++index) {
      gaps.push_back(request.chunks[index].time - request.chunks[index - 1].time);
    }
  }
  summary.requests_per_second = summary.completed / trace.seconds;
  summary.time_to_first_token = distribution_of(std::move(waits));
  summary.inter_token_latency = distribution_of(std::move(gaps));
  return summary;
}

}  // namespace estafet::bench
