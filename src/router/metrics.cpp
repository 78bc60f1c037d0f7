#include "router/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <utility>
#include <vector>

#include "base/log.h"
#include "router/context.h"

namespace estafet::router {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

MetricFamily family(const std::string& name, const char* help) {
  return {.name = "estafet_router_" + name,
          .help = help,
          .type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge};
}

void add_sample(MetricFamily& to, int64_t value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
  prometheus::ClientMetric& sample = to.metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
}

std::string render_metrics(const Counters& counters, const Fleet& fleet, int running_requests) {
  std::vector<MetricFamily> families;
  const auto add = [&](const char* name, int64_t value, const char* help) {
    add_sample(families.emplace_back(family(name, help)), value);
  };
  add("requests_total", counters.requests, "Generation requests received.");
  add("requests_running", running_requests, "Generation requests in progress.");
  add("failed_requests_total", counters.failed_requests, "Requests that ended with 429 or a 5xx error.");
  add("split_legs_total", counters.split_legs, "Decode legs sent with a prefill instance's ticket.");
  add("plain_legs_total", counters.plain_legs, "Decode legs that compute their own prompt.");
  add("prefill_failures_total", counters.prefill_failures, "Prefill legs that failed or were refused.");
  add("retries_total", counters.retries, "Decode legs that failed and were tried again.");
  add("resumed_streams_total", counters.resumed_streams, "Decode legs that continued an interrupted stream.");
  add("released_tickets_total", counters.released_tickets, "Tickets given back because no decode leg used them.");
  add("dropped_log_lines_total", dropped_log_lines(), "Lines that the log's reader did not take.");

  MetricFamily up = family("instance_up", "Whether an instance takes requests.");
  MetricFamily load = family("instance_requests", "Requests that an instance has, or that are on their way to it.");
  MetricFamily blocks = family("instance_cached_blocks", "Blocks that an instance has, by its KV events.");
  for (const InstancePtr& instance : fleet.members()) {
    const std::vector<prometheus::ClientMetric::Label> labels = {{"role", name_of(instance->role())},
                                                                 {"url", instance->url().to_string()}};
    add_sample(up, instance->takes_requests() ? 1 : 0, labels);
    add_sample(load, instance->load, labels);
    add_sample(blocks, instance->reported_blocks(), labels);
  }
  families.push_back(std::move(up));
  families.push_back(std::move(load));
  families.push_back(std::move(blocks));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace

void add_metrics_routes(http::RouteTable& routes, Context& context) {
  routes.add_answer("GET", "/metrics", [&context] {
    return http::metrics_response(render_metrics(context.counters, context.fleet, context.running_requests));
  });
}

}  // namespace estafet::router
