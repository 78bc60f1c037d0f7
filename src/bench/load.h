#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/types.h"
#include "bench/statistics.h"
#include "http/client.h"
#include "http/message.h"
#include "http/sse.h"
#include "http/url.h"

namespace estafet::bench {

// Turns the streamed reply to a completion request into a trace.
class CompletionStream {
 public:
  CompletionStream(double start, int prompt_tokens) : trace_{.start = start, .prompt_tokens = prompt_tokens} {}

  void feed(std::string_view bytes, double time);
  RequestTrace finish(const http::CallResult& result);

 private:
  void read_event(const std::string& data, double time);

  http::SseParser parser_;
  RequestTrace trace_;
  int tokens_ = 0;
  bool finished_ = false;
};

// Seeded random prompts. Successive ones differ in their first token, so a prefix cache cannot help.
class PromptSource {
 public:
  PromptSource(uint64_t seed, int vocabulary_size)
      : counter_(mix64(seed)), first_token_(counter_), vocabulary_size_(static_cast<uint64_t>(vocabulary_size)) {}

  std::vector<TokenId> next(int length) {
    first_token_ = (first_token_ + 1) % vocabulary_size_;
    std::vector<TokenId> prompt{static_cast<TokenId>(first_token_)};
    while (count_of(prompt) < length) prompt.push_back(static_cast<TokenId>(mix64(++counter_) % vocabulary_size_));
    return prompt;
  }

 private:
  uint64_t counter_;
  uint64_t first_token_;
  uint64_t vocabulary_size_;
};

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
