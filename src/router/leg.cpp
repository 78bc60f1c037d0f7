#include "router/leg.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "http/message.h"
#include "http/request_headers.h"

namespace estafet::router {

Leg::Leg(Context& context, InstancePtr instance, http::Request request, http::CallHandlers handlers, LegPurpose purpose)
    : context_(context),
      claim_(std::move(instance)),
      record_(purpose.record ? std::move(purpose.record) : std::make_shared<http::RequestRecord>()),
      on_done_(std::move(handlers.on_done)),
      deadline_(context.loop) {
  begin_record(purpose.kind, request);
  context_.legs.insert(this);
  handlers.on_head = [this, on_head = std::move(handlers.on_head)](const http::Response& head) {
    record_head(head);
    return on_head && on_head(head);
  };
  handlers.on_data = [this, on_data = std::move(handlers.on_data)](std::string_view bytes) {
    claim_.instance()->on_heard();
    on_data(bytes);
  };
  handlers.on_done = [this](http::CallResult result) { finish(std::move(result)); };
  if (const std::string& identity = claim_.instance()->card().identity; !identity.empty()) {
    request.headers.emplace_back(http::kIdentityHeader, identity);
  }
  call_ = http::Call(context.loop, claim_.instance()->url(), request, std::move(handlers));
}

Leg::~Leg() {
  context_.legs.erase(this);
  if (!own_record().end) own_record().end = Clock::now();
}

// It also adds the trace's headers to `request`.
void Leg::begin_record(http::LegKind kind, http::Request& request) {
  const http::TraceContext& trace = record_->trace;
  record_->legs.push_back({.kind = kind,
                           .instance = instance()->name(),
                           .id = http::find_request_id(request.headers).value_or(""),
                           .span_id = record_->exports_spans ? random_hex(16) : trace.span_id,
                           .start = Clock::now()});
  const std::vector<std::string>& names = instance()->card().names;
  if (record_->model.empty() && !names.empty()) record_->model = names.front();
  if (trace.trace_id.empty()) return;
  request.headers.emplace_back(
      "traceparent", fmt::format("00-{}-{}-0{}", trace.trace_id, own_record().span_id, trace.sampled ? 1 : 0));
  if (!trace.state.empty()) request.headers.emplace_back("tracestate", trace.state);
}

void Leg::record_head(const http::Response& head) {
  http::LegRecord& own = own_record();
  own.answered = Clock::now();
  own.status = head.status;
  own.streamed = head.content_type.starts_with("text/event-stream");
  own.work = http::parse_timing_header(http::find_header(head.headers, http::kTimingHeader).value_or(""));
  if (own.kind != http::LegKind::kDecode || !own.work || own.work->tokens.transferred == 0) return;
  const auto source = std::ranges::find_if(record_->legs, [&](const http::LegRecord& other) {
    return other.kind == http::LegKind::kPrefill && other.id == own.id;
  });
  if (source != record_->legs.end()) {
    context_.counters.kv_tokens[{source->instance, own.instance}] += own.work->tokens.transferred;
  }
}

void Leg::give_up_after(Duration delay) {
  if (!call_.is_running()) return;
  deadline_.start(delay, [this] {
    call_.cancel();
    finish({.failure = http::CallFailure::kTimeout,
            .error = instance()->url().endpoint.to_string() + " stopped answering"});
  });
}

void Leg::finish(http::CallResult result) {
  using enum http::CallFailure;
  deadline_.cancel();
  own_record().end = Clock::now();
  own_record().failure = result.error;
  const bool cut = result.failure == kUnreachable || result.failure == kBroken;
  if (cut) context_.monitor.set_health(*instance(), Health::kDown, result.error);
  if (cut || result.response.status >= 500 || result.response.status == 404) context_.monitor.check_now(*instance());
  if (result.failure == kExhausted) context_.monitor.on_exhausted(result);
  std::exchange(on_done_, nullptr)(std::move(result));
}

http::Request with_adapter_header(http::Request request, const Instance& instance, const std::string& model) {
  const std::string digest = instance.card().adapter_digest(model);
  if (!digest.empty()) request.headers.emplace_back(http::kAdapterHeader, digest);
  return request;
}

http::Response failure_response(const http::CallResult& result) {
  if (result.failure == http::CallFailure::kExhausted) {
    return http::error_response(503, "the router is out of file descriptors; retry later, or raise its `ulimit -n`");
  }
  return http::error_response(503, "an instance failed: " + result.error);
}

http::Response no_instance_response() { return http::error_response(503, "no instance is up; see GET /instances"); }

}  // namespace estafet::router
