#include "bench/load.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "http/client.h"
#include "http/event_loop.h"

namespace estafet::bench {
namespace {

class LoadRun {
 public:
  LoadRun(const Target& target, const Load& load, PromptSource& prompts)
      : target_(target), load_(load), prompts_(prompts), arrivals_(arrival_times(load)), next_arrival_(loop_) {}

  LoadTrace run() && {
    start_ = Clock::now();
    loop_.post([this] { send_due(); });
    loop_.run();
    trace_.seconds = now();
    return std::move(trace_);
  }

 private:
  struct Flight {
    CompletionStream stream;
    http::Call call;
  };

  double now() const { return to_seconds(Clock::now() - start_); }

  void send_due() {
    while (sent_ < arrivals_.size() && count_of(flights_) < load_.concurrency) {
      if (const double wait = arrivals_[sent_] - now(); wait > 0) {
        return next_arrival_.start(from_seconds(wait), [this] { send_due(); });
      }
      send(sent_++);
    }
    if (flights_.empty()) loop_.stop();
  }

  http::Request next_request() {
    Json body = {{"model", target_.model},
                 {"prompt", prompts_.next(load_.prompt_tokens)},
                 {"max_tokens", load_.output_tokens},
                 {"temperature", 0},
                 {"ignore_eos", true},
                 {"stream", true},
                 {"stream_options", {{"include_usage", true}, {"continuous_usage_stats", true}}}};
    body.merge_patch(parse_json(target_.extra_body, "the extra body"));
    return {.method = "POST", .path = "/v1/completions", .headers = target_.headers, .body = dump_json(body)};
  }

  void send(size_t index) {
    const http::Request request = next_request();
    const double start = load_.arrival_rate > 0 ? arrivals_[index] : now();
    Flight& flight = flights_.emplace(index, Flight{CompletionStream(start, load_.prompt_tokens), {}}).first->second;
    http::CallHandlers handlers{
        .on_head = [](const http::Response& head) { return head.status == 200; },
        .on_data = [this, &flight](std::string_view bytes) { flight.stream.feed(bytes, now()); },
        .on_done = [this, index](const http::CallResult& result) { finish(index, result); },
    };
    flight.call = http::Call(loop_, target_.url, request, std::move(handlers), {.timeout = target_.request_timeout});
  }

  void finish(size_t index, const http::CallResult& result) {
    trace_.requests.push_back(flights_.at(index).stream.finish(result));
    flights_.erase(index);
    send_due();
  }

  const Target& target_;
  const Load& load_;
  PromptSource& prompts_;
  std::vector<double> arrivals_;
  http::EventLoop loop_;
  http::Timer next_arrival_;
  std::map<size_t, Flight> flights_;
  size_t sent_ = 0;
  Time start_;
  LoadTrace trace_;
};

}  // namespace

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

std::vector<double> arrival_times(const Load& load) {
  std::vector<double> times(static_cast<size_t>(load.requests));
  for (size_t index = 1; index < times.size() && load.arrival_rate > 0; ++index) {
    const double uniform = static_cast<double>(mix64(mix64(~load.arrival_seed) + index) >> 11U) * 0x1p-53;
    times[index] = times[index - 1] - std::log1p(-uniform) / load.arrival_rate;
  }
  return times;
}

LoadTrace run_load(const Target& target, const Load& load, PromptSource& prompts) {
  return LoadRun(target, load, prompts).run();
}

}  // namespace estafet::bench
