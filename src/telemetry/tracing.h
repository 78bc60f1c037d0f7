#pragma once

#include <memory>
#include <vector>

#include "http/message.h"
#include "telemetry/ended_request.h"
#include "telemetry/span_exporter.h"

namespace estafet::telemetry {

// The caller's place in a trace, from `traceparent` and `tracestate`. A malformed one counts as none.
http::TraceContext read_trace_context(const http::Headers& headers);

// Which traces are exported.
struct Sampling {
  double share = 1;
  // A caller that sends a trace context decides for its own requests.
  bool follows_caller = true;
};

// The place of a request's own span: under the caller's, or else at the root of a new trace.
http::TraceContext begin_span(const http::TraceContext& caller, const Sampling& sampling);

// The request's span first. Under it are a router's legs, or an instance's phases.
std::vector<Span> spans_of(const EndedRequest& request);

// Loads the module from the lib/ beside the program's folder. Failures to send are logged. Throws Error.
std::unique_ptr<SpanExporter> load_otlp_exporter(OtlpOptions options);

}  // namespace estafet::telemetry
