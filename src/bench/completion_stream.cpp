#include "bench/completion_stream.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::bench {

void CompletionStream::feed(std::string_view bytes, double time) {
  if (!trace_.error.empty()) return;
  try {
    for (const std::string& data : parser_.feed(bytes)) {
      if (data != http::kDoneEvent) read_event(data, time);
    }
  } catch (const std::exception& error) {
    trace_.error = error.what();
  }
}

// A chunk is one token, unless the server's running count says otherwise.
void CompletionStream::read_event(const std::string& data, double time) {
  const Json event = parse_json(data, "an event");
  if (event.contains("error")) fail(ErrorKind::kUnavailable, "the stream failed: {:.300}", dump_json(event["error"]));
  const Json choices = event.value("choices", Json());
  const Json usage = event.value("usage", Json());
  int added = 0;
  if (!choices.empty()) {
    const bool ends = !choices.at(0).value("finish_reason", Json()).is_null();
    added = ends && choices.at(0).value("text", "").empty() && tokens_ > 0 ? 0 : 1;
    finished_ = finished_ || ends;
  }
  if (usage.is_object()) {
    added = std::max(usage.at("completion_tokens").get<int>(), 0) - tokens_;
    trace_.prompt_tokens = usage.value("prompt_tokens", trace_.prompt_tokens);
  }
  if (added == 0) return;
  if (added > 0 && (!choices.empty() || trace_.chunks.empty())) trace_.chunks.push_back({time, 0});
  trace_.chunks.back().tokens += added;
  tokens_ += added;
}

RequestTrace CompletionStream::finish(const http::CallResult& result) {
  if (result.failed()) {
    trace_.error = result.error;
  } else if (result.response.status != 200) {
    trace_.error = fmt::format("status {}: {:.300}", result.response.status, result.response.body);
  } else if (trace_.error.empty() && (!finished_ || tokens_ == 0)) {
    trace_.error = "the stream ended before its last token";
  }
  return std::move(trace_);
}

}  // namespace estafet::bench
