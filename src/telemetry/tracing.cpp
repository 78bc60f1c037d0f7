#include "telemetry/tracing.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <string>
#include <utility>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/trust_store.h"
#include "base/utf8.h"
#include "base/version.h"

namespace estafet::telemetry {
namespace {

bool is_lower_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_trace_id(std::string_view text) {
  return is_lower_hex(text) && text.find_first_not_of('0') != std::string_view::npos;
}

// Makes the spans of one request.
class SpanWriter {
 public:
  explicit SpanWriter(const EndedRequest& request) : request_(request), record_(request.record) {}

  Span whole() const {
    const std::string_view route = route_label(request_.path);
    // vLLM's name, which dashboards search for.
    Span span = child(record_.work ? "llm_request" : fmt::format("POST {}", route), record_.start, request_.total());
    span.kind = Span::Kind::kServer;
    span.span_id = record_.trace.span_id;
    span.parent_span_id = request_.parent_span_id;
    if (request_.status >= kClientLeft) {
      span.error = request_.error.empty() ? std::to_string(request_.status) : to_valid_utf8(request_.error);
    }
    span.attributes = {{"http.request.method", "POST"},
                       {"http.route", std::string(route)},
                       {"http.response.status_code", int64_t{request_.status}},
                       {"gen_ai.request.id", to_valid_utf8(record_.id)},
                       {"gen_ai.latency.e2e", to_seconds(request_.total())}};
    if (!record_.model.empty()) span.attributes.emplace_back("gen_ai.response.model", to_valid_utf8(record_.model));
    if (const std::optional<http::Work> work = work_of(record_, request_.end)) add_work(*work, span);
    if (const std::optional<Duration> time = request_.time_to_first_token()) {
      span.attributes.emplace_back("gen_ai.latency.time_to_first_token", to_seconds(*time));
    }
    if (const auto& settings = record_.settings) {
      span.attributes.insert(span.attributes.end(), {{"gen_ai.request.max_tokens", int64_t{settings->max_tokens}},
                                                     {"gen_ai.request.n", int64_t{settings->choices}},
                                                     {"gen_ai.request.temperature", double{settings->temperature}},
                                                     {"gen_ai.request.top_p", double{settings->top_p}}});
    }
    return span;
  }

  Span leg(const http::LegRecord& leg) const {
    using enum http::LegKind;
    const char* name = leg.kind == kOther ? "leg" : (leg.kind == kPrefill ? "prefill leg" : "decode leg");
    Span span = child(name, leg.start, leg.end.value_or(request_.end) - leg.start);
    span.kind = Span::Kind::kClient;
    span.span_id = leg.span_id;
    span.error = leg.failure.empty() && leg.status >= 400 ? std::to_string(leg.status) : to_valid_utf8(leg.failure);
    span.attributes.emplace_back("estafet.instance", leg.instance);
    if (leg.status != 0) span.attributes.emplace_back("http.response.status_code", int64_t{leg.status});
    return span;
  }

  Span child(std::string name, Time start, Duration duration) const {
    return {.name = std::move(name),
            .trace_id = record_.trace.trace_id,
            .span_id = random_hex(16),
            .parent_span_id = record_.trace.span_id,
            .trace_state = record_.trace.state,
            .start = wall_time_of_end_ - (request_.end - start),
            .duration = duration};
  }

 private:
  static void add_work(const http::Work& work, Span& span) {
    const http::Phases& phases = work.phases;
    span.attributes.insert(span.attributes.end(),
                           {{"gen_ai.usage.prompt_tokens", work.tokens.prompt},
                            {"gen_ai.usage.completion_tokens", work.tokens.output},
                            {"estafet.cached_tokens", work.tokens.cached},
                            {"estafet.transferred_tokens", work.tokens.transferred},
                            {"gen_ai.latency.time_in_queue", to_seconds(phases.queue)},
                            {"estafet.latency.time_in_transfer", to_seconds(phases.transfer)},
                            {"gen_ai.latency.time_in_model_prefill", to_seconds(phases.prefill)},
                            {"gen_ai.latency.time_in_model_decode", to_seconds(phases.decode)},
                            {"gen_ai.latency.time_in_model_inference", to_seconds(phases.prefill + phases.decode)}});
  }

  const EndedRequest& request_;
  const http::RequestRecord& record_;
  std::chrono::system_clock::time_point wall_time_of_end_ =
      std::chrono::system_clock::now() - (Clock::now() - request_.end);
};

// A collector that is down fails every batch.
void warn_of_export_failure(const std::string& message) {
  static std::atomic<Time> quiet_until;
  Time last = quiet_until;
  const Time now = Clock::now();
  if (now < last || !quiet_until.compare_exchange_strong(last, now + std::chrono::minutes(1))) return;
  log_warning("Traces are being lost; check --otlp-traces-endpoint: {}", message.substr(0, 400));
}

}  // namespace

http::TraceContext read_trace_context(const http::Headers& headers) {
  // VERSION-TRACE-SPAN-FLAGS, to which a later version may add fields.
  constexpr size_t kLength = 55;
  constexpr size_t kMostStateBytes = 512;
  const std::string_view text = http::find_header(headers, "traceparent").value_or("");
  if (text.size() < kLength || text[2] != '-' || text[35] != '-' || text[52] != '-') return {};
  const std::string_view version = text.substr(0, 2);
  const std::string_view trace_id = text.substr(3, 32);
  const std::string_view span_id = text.substr(36, 16);
  const std::string flags(text.substr(53, 2));
  const bool ends_well = text.size() == kLength || (version != "00" && text[kLength] == '-');
  if (!ends_well || !is_lower_hex(version) || version == "ff") return {};
  if (!is_trace_id(trace_id) || !is_trace_id(span_id) || !is_lower_hex(flags)) return {};
  const std::string_view state = http::find_header(headers, "tracestate").value_or("");
  return {.trace_id = std::string(trace_id),
          .span_id = std::string(span_id),
          .sampled = std::stoi(flags, nullptr, 16) % 2 == 1,
          .state = std::string(state.size() <= kMostStateBytes ? state : "")};
}

http::TraceContext begin_span(const http::TraceContext& caller, const Sampling& sampling) {
  http::TraceContext own = caller;
  if (caller.trace_id.empty()) own.trace_id = random_hex(32);
  own.span_id = random_hex(16);
  if (caller.trace_id.empty() || !sampling.follows_caller) {
    // By the id's random end, so that every process with the same share decides alike.
    own.sampled = static_cast<double>(std::stoull(own.trace_id.substr(20), nullptr, 16)) < sampling.share * 0x1p48;
  }
  return own;
}

std::vector<Span> spans_of(const EndedRequest& request) {
  const SpanWriter writer(request);
  std::vector<Span> spans{writer.whole()};
  for (const http::LegRecord& leg : request.record.legs) spans.push_back(writer.leg(leg));
  if (!request.record.work) return spans;
  Time start = request.record.start;
  for (const auto& [name, phase] : http::kPhaseNames) {
    const Duration duration = request.record.work->phases.*phase;
    if (duration > Duration{}) spans.push_back(writer.child(name, start, duration));
    start += duration;
  }
  return spans;
}

std::unique_ptr<SpanExporter> load_otlp_exporter(OtlpOptions options) {
  const std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/libestafet_otlp.so";
  const BlockedSignals blocked;
  // It is never unloaded: gRPC's threads outlive the exporter.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = module == nullptr ? nullptr : dlsym(module, "estafet_make_otlp_exporter");
  if (function == nullptr) fail(ErrorKind::kUnavailable, "cannot load the module that exports traces: {}", dlerror());
  options.authorities_file = find_trust_store().file;
  options.version = version();
  options.on_failure = warn_of_export_failure;
  return std::unique_ptr<SpanExporter>(reinterpret_cast<decltype(&estafet_make_otlp_exporter)>(function)(options));
}

}  // namespace estafet::telemetry
