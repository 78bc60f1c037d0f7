#pragma once

#include <memory>
#include <string>
#include <vector>

#include "http/server.h"
#include "telemetry/ended_request.h"
#include "telemetry/tracing.h"

namespace estafet::telemetry {

struct ObserverOptions {
  Front front = Front::kInstance;
  bool logs = true;
  std::vector<std::string> unlogged_paths;
  std::unique_ptr<SpanExporter> exporter;  // null for no traces
  Sampling sampling;
};

// Gives each request that ends a log line, a count and a trace. A GET that succeeds, and any health check, gets none.
// Use it on the loop's thread.
class RequestObserver : public std::enable_shared_from_this<RequestObserver> {
 public:
  explicit RequestObserver(ObserverOptions options);
  ~RequestObserver();

  // `handler`, with a record behind each reply, Server-Timing on it, and the counts added to its metrics.
  http::Handler observe(http::Handler handler);
  // For a request that the server answered before any handler saw it.
  void on_refusal(const http::Request& request, const http::Response& response);

 private:
  class Metrics;
  class ObservedReply;

  EndedRequest begin(const http::Request& request) const;
  void report(const EndedRequest& request);

  ObserverOptions options_;
  std::unique_ptr<Metrics> metrics_;
};

}  // namespace estafet::telemetry
