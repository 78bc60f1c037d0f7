#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

// All that the program and the module libestafet_otlp.so know of each other. gRPC and Protobuf would slow every start
// and double the program's libraries, so they are loaded only for --otlp-traces-endpoint.
namespace estafet::telemetry {

struct Span {
  enum class Kind : uint8_t { kServer, kClient, kInternal };
  using Value = std::variant<int64_t, double, std::string>;

  std::string name;
  Kind kind = Kind::kInternal;
  // In lower-case hex. A root has no parent.
  std::string trace_id;
  std::string span_id;
  std::string parent_span_id;
  std::string trace_state;
  std::chrono::system_clock::time_point start;
  std::chrono::nanoseconds duration{};
  std::vector<std::pair<std::string, Value>> attributes;
  std::string error;  // empty unless it failed
};

struct OtlpOptions {
  enum class Protocol : uint8_t { kGrpc, kHttp };

  Protocol protocol = Protocol::kGrpc;
  std::string url;
  // These two give way to OpenTelemetry's own variables.
  std::string service_name;
  std::string authorities_file;
  std::string version;
  // Called on any thread.
  std::function<void(const std::string& message)> on_failure;
};

// Sends spans in batches, from a thread of its own. It drops what does not fit its queue, and sends the rest as it
// is destroyed.
class SpanExporter {
 public:
  virtual ~SpanExporter() = default;

  virtual void add(const Span& span) = 0;
};

// The module's one function. The caller owns the result.
extern "C" SpanExporter* estafet_make_otlp_exporter(const OtlpOptions& options);

}  // namespace estafet::telemetry
