#include "telemetry/request_observer.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "http/client.h"
#include "http/handler.h"
#include "http/request_headers.h"

namespace estafet::telemetry {
namespace {

bool is_path(std::string_view path, std::string_view route) {
  return path == route || (path.ends_with('/') && path.substr(0, path.size() - 1) == route);
}

// The first string member called `name`, or `fallback`. Every API names its id and model before the model's text, so
// the start of a reply will do, and a large one is not parsed again.
std::string find_early_member(std::string_view reply, std::string_view name, std::string fallback) {
  constexpr size_t kEarlyBytes = 2048;
  reply = reply.substr(0, kEarlyBytes);
  const std::string key = fmt::format(R"("{}":")", name);
  const size_t place = reply.find(key);
  if (place == std::string_view::npos) return fallback;
  reply.remove_prefix(place + key.size() - 1);
  size_t end = 1;
  while (end < reply.size() && reply[end] != '"') end += reply[end] == '\\' ? 2 : 1;
  const Json value = Json::parse(reply.substr(0, end + 1), nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? value.get<std::string>() : std::move(fallback);
}

// The log holds no prompt. So it leaves out a message about the body, and that of an unforeseen exception.
void note_error(const http::Response& response, EndedRequest& request) {
  const Json reply = http::parse_reply(response.body);
  const auto text_of = [&](const char* name) {
    const Json::json_pointer pointer(fmt::format("/error/{}", name));
    return reply.contains(pointer) && reply[pointer].is_string() ? reply[pointer].get<std::string>() : "";
  };
  request.error_field = text_of("param");
  const bool may_quote = response.status == 400 || response.status == 500 || !request.error_field.empty();
  if (!may_quote) request.error = text_of("message");
}

}  // namespace

// Counts requests by how they ended. A router also gets their latencies, which an instance's engine has already.
class RequestObserver::Metrics {
 public:
  explicit Metrics(Front front)
      : front_(front),
        responses_(prometheus::BuildCounter()
                       .Name(front == Front::kRouter ? "estafet_router_responses_total" : "estafet:responses_total")
                       .Help("Requests that have ended, by status. 499 is a client that left.")
                       .Register(registry_)) {}

  void add(const EndedRequest& request) {
    const std::string model = to_valid_utf8(request.record.model);
    const prometheus::Labels outcome{{"model_name", model},
                                     {"route", std::string(route_label(request.path))},
                                     {"status", std::to_string(request.status)}};
    responses_.Add(outcome).Increment();
    if (front_ != Front::kRouter) return;

    observe(total_, outcome, request.total());
    const std::optional<http::Work> work = work_of(request.record, request.end);
    if (!work) return;
    for (const auto& [name, phase] : http::kPhaseNames) {
      observe(phases_, {{"model_name", model}, {"phase", name}}, work->phases.*phase);
    }
    const prometheus::Labels of_model{{"model_name", model}};
    if (const auto time = request.time_to_first_token()) observe(first_token_, of_model, *time);
    if (work->tokens.output > 1) observe(next_token_, of_model, work->phases.decode / (work->tokens.output - 1));
  }

  std::string render() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  using Latencies = prometheus::Family<prometheus::Histogram>;

  Latencies& latencies(const std::string& name, const char* help) {
    return prometheus::BuildHistogram().Name("estafet_router_" + name).Help(help).Register(registry_);
  }

  static void observe(Latencies& family, const prometheus::Labels& labels, Duration time) {
    static const prometheus::Histogram::BucketBoundaries buckets{
        0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, 2560};
    family.Add(labels, buckets).Observe(to_seconds(time));
  }

  Front front_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& responses_;
  Latencies& total_ = latencies("request_duration_seconds", "From a request's arrival to its end, by status.");
  Latencies& first_token_ = latencies("time_to_first_token_seconds", "From a request's arrival to its first token.");
  Latencies& next_token_ = latencies("time_per_output_token_seconds", "A request's mean time between tokens.");
  Latencies& phases_ =
      latencies("request_phase_seconds", "The time that a request spent in each phase, over its legs.");
};

class RequestObserver::ObservedReply final : public http::WrappedReply {
 public:
  ObservedReply(std::shared_ptr<RequestObserver> observer, const http::Request& request, http::ReplyPtr reply)
      : WrappedReply(std::move(reply)),
        observer_(std::move(observer)),
        request_(std::make_shared<EndedRequest>(observer_->begin(request))) {}

  // A handler drops its reply once the client has left, and by then has written down how far it came.
  ~ObservedReply() override { finish(500); }

  void send(http::Response response) override {
    add_timing(response.headers);
    const bool is_scrape = is_path(request_->path, "/metrics") || is_path(request_->path, "/overview");
    if (response.status == 200 && is_scrape) response.body += observer_->metrics_->render();
    if (response.status >= 400) {
      note_error(response, *request_);
    } else {
      note_names(response.body);
    }
    finish(response.status);
    WrappedReply::send(std::move(response));
  }

  void begin_stream(int status, std::string_view content_type, const http::Headers& headers) override {
    http::Headers all = headers;
    add_timing(all);
    stream_status_ = status;
    WrappedReply::begin_stream(status, content_type, all);
  }

  void write(std::string_view bytes) override {
    if (!request_->first_event) {
      request_->first_event = Clock::now();
      note_names(bytes);
    }
    WrappedReply::write(bytes);
  }

  void end() override {
    const int error = request_->record.stream_error;
    if (error != 0) request_->error = "the stream ended with an error";
    finish(error != 0 ? error : stream_status_);
    WrappedReply::end();
  }

  void abort() override {
    finish(500);
    WrappedReply::abort();
  }

  http::RecordPtr record() const override { return {request_, &request_->record}; }

 private:
  void add_timing(http::Headers& headers) {
    request_->header_id = http::find_header(headers, http::kRequestIdHeader).value_or(request_->header_id);
    if (const std::optional<http::Work> work = work_of(request_->record, Clock::now())) {
      headers.emplace_back(http::kTimingHeader, http::format_timing_header(*work));
    }
  }

  void note_names(std::string_view reply) {
    if (route_label(request_->path) == "other") return;
    http::RequestRecord& record = request_->record;
    record.id = find_early_member(reply, "id", record.id);
    record.model = find_early_member(reply, "model", record.model);
  }

  // Call it before ending the reply, while is_open() still tells whether the client is there.
  void finish(int status) {
    if (std::exchange(finished_, true)) return;
    request_->end = Clock::now();
    request_->status = is_open() ? status : kClientLeft;
    if (!is_open()) request_->error = "the client left";
    observer_->report(*request_);
  }

  std::shared_ptr<RequestObserver> observer_;
  std::shared_ptr<EndedRequest> request_;
  int stream_status_ = 0;
  bool finished_ = false;
};

RequestObserver::RequestObserver(ObserverOptions options)
    : options_(std::move(options)), metrics_(std::make_unique<Metrics>(options_.front)) {}

RequestObserver::~RequestObserver() = default;

http::Handler RequestObserver::observe(http::Handler handler) {
  return [self = shared_from_this(), handler = std::move(handler)](http::Request request, http::ReplyPtr reply) {
    reply = std::make_shared<ObservedReply>(self, request, std::move(reply));
    handler(std::move(request), std::move(reply));
  };
}

void RequestObserver::on_refusal(const http::Request& request, const http::Response& response) {
  EndedRequest refused = begin(request);
  refused.status = response.status;
  refused.end = Clock::now();
  note_error(response, refused);
  report(refused);
}

EndedRequest RequestObserver::begin(const http::Request& request) const {
  EndedRequest begun{.method = request.method,
                     .path = request.path,
                     .peer = request.peer_address,
                     .header_id = http::find_request_id(request.headers).value_or("")};
  http::RequestRecord& record = begun.record;
  record.id = begun.header_id.empty() ? random_hex(32) : begun.header_id;
  record.trace = read_trace_context(request.headers);
  record.exports_spans = options_.exporter && request.method == "POST";
  if (record.exports_spans) {
    begun.parent_span_id = record.trace.span_id;
    record.trace = begin_span(record.trace, options_.sampling);
  }
  return begun;
}

void RequestObserver::report(const EndedRequest& request) {
  const auto is_route = [&](std::string_view route) { return is_path(request.path, route); };
  const bool only_looked = request.method == "GET" || request.method == "OPTIONS";
  if (only_looked && (request.status < 400 || request.status == kClientLeft)) return;
  if (is_route("/health") || is_route("/ping")) return;
  metrics_->add(request);
  if (options_.logs && std::ranges::none_of(options_.unlogged_paths, is_route)) {
    log_info("Request ended: {}", describe(request));
  }
  if (!request.record.exports_spans || !request.record.trace.sampled) return;
  for (const Span& span : spans_of(request)) options_.exporter->add(span);
}

}  // namespace estafet::telemetry
