#include "telemetry/request_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/utf8.h"

namespace estafet::telemetry {

struct RequestMetrics::Families {
  using Latencies = prometheus::Family<prometheus::Histogram>;

  explicit Families(Front front)
      : responses(prometheus::BuildCounter()
                      .Name(front == Front::kRouter ? "estafet_router_responses_total" : "estafet:responses_total")
                      .Help("Requests that have ended, by status. 499 is a client that left.")
                      .Register(registry)) {}

  Latencies& latencies(const std::string& name, const char* help) {
    return prometheus::BuildHistogram().Name("estafet_router_" + name).Help(help).Register(registry);
  }

  static void observe(Latencies& family, const prometheus::Labels& labels, Duration time) {
    static const prometheus::Histogram::BucketBoundaries buckets{
        0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, 2560};
    family.Add(labels, buckets).Observe(to_seconds(time));
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& responses;
  Latencies& total = latencies("request_duration_seconds", "From a request's arrival to its end, by status.");
  Latencies& first_token = latencies("time_to_first_token_seconds", "From a request's arrival to its first token.");
  Latencies& next_token = latencies("time_per_output_token_seconds", "A request's mean time between tokens.");
  Latencies& phases = latencies("request_phase_seconds", "The time that a request spent in each phase, over its legs.");
};

RequestMetrics::RequestMetrics(Front front) : front_(front), families_(std::make_unique<Families>(front)) {}

RequestMetrics::~RequestMetrics() = default;

void RequestMetrics::add(const EndedRequest& request) {
  const std::string model = to_valid_utf8(request.record.model);
  const prometheus::Labels outcome{{"model_name", model},
                                   {"route", std::string(route_label(request.path))},
                                   {"status", std::to_string(request.status)}};
  families_->responses.Add(outcome).Increment();
  if (front_ != Front::kRouter) return;

  Families::observe(families_->total, outcome, request.total());
  const std::optional<http::Work> work = work_of(request.record, request.end);
  if (!work) return;
  for (const auto& [name, phase] : http::kPhaseNames) {
    Families::observe(families_->phases, {{"model_name", model}, {"phase", name}}, work->phases.*phase);
  }
  const prometheus::Labels of_model{{"model_name", model}};
  if (const auto time = request.time_to_first_token()) Families::observe(families_->first_token, of_model, *time);
  if (work->tokens.output > 1) {
    Families::observe(families_->next_token, of_model, work->phases.decode / (work->tokens.output - 1));
  }
}

std::string RequestMetrics::render() const {
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace estafet::telemetry
