#pragma once

#include <string>
#include <vector>

namespace estafet::bench {

// What a client saw of one request. Times are seconds since the run began.
struct RequestTrace {
  struct Chunk {
    double time = 0;
    int tokens = 0;
  };

  double start = 0;
  int prompt_tokens = 0;
  std::vector<Chunk> chunks;
  // Empty if the request succeeded, and then there is at least one chunk.
  std::string error;

  int output_tokens() const;
  double time_to_first_token() const { return chunks.front().time - start; }
  // Over the tokens after the first chunk. Zero if there are none.
  double time_per_output_token() const;
};

struct LoadTrace {
  std::vector<RequestTrace> requests;
  double seconds = 0;
};

struct Distribution {
  double median = 0;
  double p99 = 0;
  double worst = 0;
};

// Interpolates between ranks. All zero for no samples.
Distribution distribution_of(std::vector<double> samples);

// A request counts towards goodput if it meets both. In seconds.
struct LatencyGoals {
  double time_to_first_token = 0;
  double time_per_output_token = 0;
};

// Tokens and latencies are those of the completed requests.
struct LoadSummary {
  int completed = 0;
  int failed = 0;
  std::string first_error;
  double seconds = 0;
  double requests_per_second = 0;
  double prompt_tokens_per_second = 0;
  double output_tokens_per_second = 0;
  double good_requests_per_second = 0;
  Distribution time_to_first_token;
  Distribution inter_token_latency;
};

LoadSummary summarize(const LoadTrace& trace, const LatencyGoals& goals = {});

}  // namespace estafet::bench
