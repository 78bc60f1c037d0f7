// The module libestafet_otlp.so, and the only source that includes OpenTelemetry's headers.
#include <opentelemetry/exporters/otlp/otlp_grpc_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/resource/resource.h>
#include <opentelemetry/sdk/resource/resource_detector.h>
#include <opentelemetry/sdk/trace/batch_span_processor_factory.h>
#include <opentelemetry/sdk/trace/recordable.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "telemetry/span_exporter.h"

namespace estafet::telemetry {
namespace {

namespace otlp = opentelemetry::exporter::otlp;
namespace sdk = opentelemetry::sdk;
namespace trace = opentelemetry::trace;
namespace internal_log = sdk::common::internal_log;

class FailureHandler final : public internal_log::LogHandler {
 public:
  explicit FailureHandler(const OtlpOptions& options) : on_failure_(options.on_failure) {}

  void Handle(internal_log::LogLevel /*level*/, const char* /*file*/, int /*line*/, const char* message,
              const sdk::common::AttributeMap& /*attributes*/) noexcept override {
    if (message != nullptr) on_failure_(message);
  }

 private:
  std::function<void(const std::string&)> on_failure_;
};

// The last batch is sent as the server stops, so a collector that is down must not hold it up for long.
void limit_waiting(auto& settings) {
  if (std::getenv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT") == nullptr &&
      std::getenv("OTEL_EXPORTER_OTLP_TIMEOUT") == nullptr) {
    settings.timeout = std::chrono::seconds(2);
  }
  settings.retry_policy_max_attempts = 0;
}

std::unique_ptr<sdk::trace::SpanExporter> make_exporter(const OtlpOptions& options) {
  if (options.protocol == OtlpOptions::Protocol::kHttp) {
    otlp::OtlpHttpExporterOptions settings;
    settings.url = options.url;
    settings.content_type = otlp::HttpRequestContentType::kBinary;
    if (settings.ssl_ca_cert_path.empty()) settings.ssl_ca_cert_path = options.authorities_file;
    limit_waiting(settings);
    return otlp::OtlpHttpExporterFactory::Create(settings);
  }
  otlp::OtlpGrpcExporterOptions settings;
  settings.endpoint = options.url;
  settings.use_ssl_credentials = options.url.starts_with("https:");
  if (settings.ssl_credentials_cacert_path.empty()) settings.ssl_credentials_cacert_path = options.authorities_file;
  limit_waiting(settings);
  return otlp::OtlpGrpcExporterFactory::Create(settings);
}

sdk::resource::Resource describe_process(const OtlpOptions& options) {
  const sdk::resource::ResourceAttributes defaults{
      {"service.name", options.service_name}, {"service.version", options.version}, {"process.pid", int64_t{getpid()}}};
  return sdk::resource::Resource::Create(defaults).Merge(sdk::resource::OTELResourceDetector().Detect());
}

trace::SpanKind kind_of(const Span& span) {
  if (span.kind == Span::Kind::kInternal) return trace::SpanKind::kInternal;
  return span.kind == Span::Kind::kServer ? trace::SpanKind::kServer : trace::SpanKind::kClient;
}

// Spans come whole, with their ids and times, so they go straight to the processor and no tracer is needed.
class OtlpExporter final : public SpanExporter {
 public:
  explicit OtlpExporter(const OtlpOptions& options)
      : resource_(describe_process(options)),
        scope_(sdk::instrumentationscope::InstrumentationScope::Create("estafet", options.version)),
        processor_(sdk::trace::BatchSpanProcessorFactory::Create(make_exporter(options), {})) {}

  void add(const Span& span) override {
    using Ids = trace::propagation::HttpTraceContext;
    const trace::TraceFlags flags(trace::TraceFlags::kIsSampled);
    std::unique_ptr<sdk::trace::Recordable> written = processor_->MakeRecordable();
    written->SetIdentity(trace::SpanContext(Ids::TraceIdFromHex(span.trace_id), Ids::SpanIdFromHex(span.span_id), flags,
                                            /*is_remote=*/false, trace::TraceState::FromHeader(span.trace_state)),
                         span.parent_span_id.empty() ? trace::SpanId() : Ids::SpanIdFromHex(span.parent_span_id));
    written->SetTraceFlags(flags);
    written->SetResource(resource_);
    written->SetInstrumentationScope(*scope_);
    written->SetName(span.name);
    written->SetSpanKind(kind_of(span));
    written->SetStartTime(span.start);
    written->SetDuration(span.duration);
    for (const auto& [name, value] : span.attributes) {
      std::visit([&](const auto& plain) { written->SetAttribute(name, plain); }, value);
    }
    if (!span.error.empty()) written->SetStatus(trace::StatusCode::kError, span.error);
    processor_->OnEnd(std::move(written));
  }

 private:
  sdk::resource::Resource resource_;
  opentelemetry::nostd::unique_ptr<sdk::instrumentationscope::InstrumentationScope> scope_;
  // Last, since the spans in its queue point to the others.
  std::unique_ptr<sdk::trace::SpanProcessor> processor_;
};

}  // namespace

SpanExporter* estafet_make_otlp_exporter(const OtlpOptions& options) {
  internal_log::GlobalLogHandler::SetLogHandler(
      opentelemetry::nostd::shared_ptr<internal_log::LogHandler>(new FailureHandler(options)));
  return new OtlpExporter(options);
}

}  // namespace estafet::telemetry
