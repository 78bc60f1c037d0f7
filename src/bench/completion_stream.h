#pragma once

#include <string>
#include <string_view>

#include "bench/statistics.h"
#include "http/client.h"
#include "http/sse.h"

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

}  // namespace estafet::bench
