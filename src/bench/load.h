#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/types.h"
#include "bench/prompts.h"
#include "bench/statistics.h"
#include "http/message.h"
#include "http/url.h"

namespace estafet::bench {

// An OpenAI-compatible server. The URL stops before "/v1".
struct Target {
  http::Url url;
  std::string model;
  http::Headers headers;
  Duration request_timeout = std::chrono::hours(1);
  std::string extra_body = "{}";  // a JSON object, merged into each request
};

struct Load {
  int requests = 1;
  int prompt_tokens = 1;
  int output_tokens = 1;
  // The most requests in flight.
  int concurrency = 1;
  // Requests a second, arriving at random. A request's latency then counts from its arrival, even if it must wait
  // to be sent. With zero, a request arrives as soon as there is room for it.
  double arrival_rate = 0;
  uint64_t arrival_seed = 0;
};

// Each request's arrival, in seconds from the start: a Poisson process.
std::vector<double> arrival_times(const Load& load);

// Sends greedy, streamed completion requests that ignore the end token. Failures are in the trace.
LoadTrace run_load(const Target& target, const Load& load, PromptSource& prompts);

}  // namespace estafet::bench
