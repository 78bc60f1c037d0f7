#include "router/leg_recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "http/request_headers.h"

namespace estafet::router {

LegRecorder::LegRecorder(LegPurpose purpose, Counters& counters, const Instance& instance, http::Request& request)
    : record_(purpose.record ? std::move(purpose.record) : std::make_shared<http::RequestRecord>()),
      counters_(counters),
      index_(record_->legs.size()) {
  const http::TraceContext& trace = record_->trace;
  record_->legs.push_back({.kind = purpose.kind,
                           .instance = instance.name(),
                           .id = http::find_request_id(request.headers).value_or(""),
                           .span_id = record_->exports_spans ? random_hex(16) : trace.span_id,
                           .start = Clock::now()});
  if (record_->model.empty() && !instance.card().names.empty()) record_->model = instance.card().names.front();
  if (trace.trace_id.empty()) return;
  request.headers.emplace_back("traceparent",
                               fmt::format("00-{}-{}-0{}", trace.trace_id, leg().span_id, trace.sampled ? 1 : 0));
  if (!trace.state.empty()) request.headers.emplace_back("tracestate", trace.state);
}

LegRecorder::~LegRecorder() {
  if (!leg().end) leg().end = Clock::now();
}

void LegRecorder::on_head(const http::Response& head) {
  http::LegRecord& own = leg();
  own.answered = Clock::now();
  own.status = head.status;
  own.streamed = head.content_type.starts_with("text/event-stream");
  own.work = http::parse_timing_header(http::find_header(head.headers, http::kTimingHeader).value_or(""));
  if (own.kind != http::LegKind::kDecode || !own.work || own.work->tokens.transferred == 0) return;
  const auto source = std::ranges::find_if(record_->legs, [&](const http::LegRecord& other) {
    return other.kind == http::LegKind::kPrefill && other.id == own.id;
  });
  if (source != record_->legs.end()) {
    counters_.kv_tokens[{source->instance, own.instance}] += own.work->tokens.transferred;
  }
}

void LegRecorder::on_done(const http::CallResult& result) {
  leg().end = Clock::now();
  leg().failure = result.error;
}

}  // namespace estafet::router
