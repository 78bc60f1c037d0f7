#include "router/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "base/log.h"
#include "router/context.h"
#include "router/fleet/instance_metrics.h"

namespace estafet::router {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using SampleLabels = std::vector<prometheus::ClientMetric::Label>;

MetricFamily family(const std::string& name, const char* help) {
  return {.name = "estafet_router_" + name,
          .help = help,
          .type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge};
}

void add_sample(MetricFamily& to, int64_t value, SampleLabels labels = {}) {
  prometheus::ClientMetric& sample = to.metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
}

// An instance of `estafet up` has a new URL after each restart, so that is left out.
SampleLabels labels_of(const Instance& instance) {
  SampleLabels labels{{"instance_name", instance.name()}, {"role", name_of(instance.role())}};
  if (instance.lasting_name.empty()) labels.push_back({"url", instance.url().to_string()});
  return labels;
}

// The router's own series.
class OwnMetrics {
 public:
  explicit OwnMetrics(Context& context) : context_(context) {}

  std::string render() {
    std::vector<MetricFamily> families;
    add_counters(families);
    add_instances(families);
    add_transfers(families);
    return prometheus::TextSerializer().Serialize(families);
  }

 private:
  void add_counters(std::vector<MetricFamily>& families) const {
    const Counters& counters = context_.counters;
    const auto add = [&](const char* name, int64_t value, const char* help) {
      add_sample(families.emplace_back(family(name, help)), value);
    };
    add("requests_total", counters.requests, "Generation requests received.");
    add("requests_running", context_.running_requests, "Generation requests in progress.");
    add("failed_requests_total", counters.failed_requests, "Requests that ended with 429 or a 5xx error.");
    add("split_legs_total", counters.split_legs, "Decode legs sent with a prefill instance's ticket.");
    add("plain_legs_total", counters.plain_legs, "Decode legs that compute their own prompt.");
    add("prefill_failures_total", counters.prefill_failures, "Prefill legs that failed or were refused.");
    add("retries_total", counters.retries, "Decode legs that failed and were tried again.");
    add("resumed_streams_total", counters.resumed_streams, "Decode legs that continued an interrupted stream.");
    add("released_tickets_total", counters.released_tickets, "Tickets given back because no decode leg used them.");
    add("dropped_log_lines_total", dropped_log_lines(), "Lines that the log's reader did not take.");
  }

  void add_instances(std::vector<MetricFamily>& families) {
    MetricFamily up = family("instance_up", "Whether an instance takes requests.");
    MetricFamily load = family("instance_requests", "Requests that an instance has, or that are on their way to it.");
    MetricFamily blocks = family("instance_cached_blocks", "Blocks that an instance has, by its KV events.");
    MetricFamily prefills = family("instance_prefills", "Whether an instance's role is prefill at present.");
    names_.clear();
    for (const InstancePtr& instance : context_.fleet.members()) {
      const SampleLabels labels = labels_of(*instance);
      add_sample(up, instance->takes_requests() ? 1 : 0, labels);
      add_sample(load, instance->load, labels);
      add_sample(blocks, instance->reported_blocks(), labels);
      add_sample(prefills, instance->present_role() == Role::kPrefill ? 1 : 0, labels);
      names_.insert(instance->name());
      if (!instance->lasting_name.empty()) lasting_labels_[instance->lasting_name] = labels;
    }
    // Between two processes, an instance is no member.
    for (const auto& [name, labels] : lasting_labels_) {
      if (names_.insert(name).second) add_sample(up, 0, labels);
    }
    for (MetricFamily* each : {&up, &load, &blocks, &prefills}) families.push_back(std::move(*each));
  }

  void add_transfers(std::vector<MetricFamily>& families) {
    std::erase_if(context_.counters.kv_tokens, [this](const auto& entry) {
      return !names_.contains(entry.first.first) || !names_.contains(entry.first.second);
    });
    MetricFamily& tokens =
        families.emplace_back(family("kv_tokens_total", "Tokens whose KV one instance has handed to another."));
    for (const auto& [ends, count] : context_.counters.kv_tokens) {
      add_sample(tokens, count, {{"from", ends.first}, {"to", ends.second}});
    }
  }

  Context& context_;
  std::set<std::string> names_;  // of the instances that the latest text has
  std::map<std::string, SampleLabels> lasting_labels_;
};

// Answers with the router's series and its instances'. Requests that come during a round of scrapes share the next
// round, so each gets figures from after its arrival, and however many come, an instance is asked once at a time.
class Scraper : public std::enable_shared_from_this<Scraper> {
 public:
  enum class Scope : uint8_t {
    kMetrics,   // all series of the instances whose addresses change, which Prometheus cannot scrape itself
    kOverview,  // the page's series of all instances
  };

  Scraper(Context& context, std::shared_ptr<OwnMetrics> own, Scope scope)
      : context_(context), own_(std::move(own)), scope_(scope) {}

  void answer(http::ReplyPtr reply) {
    waiting_.push_back(std::move(reply));
    if (served_.empty()) start_round();
  }

 private:
  void start_round() {
    constexpr http::CallOptions kOptions{.timeout = std::chrono::seconds(2), .max_body_bytes = size_t{16} << 20U};
    served_ = std::exchange(waiting_, {});
    calls_.clear();
    std::set<std::string> asked;
    for (const InstancePtr& instance : context_.fleet.members()) {
      const bool wanted = scope_ == Scope::kOverview || !instance->lasting_name.empty();
      if (!wanted || instance->health() == Health::kDown || !asked.insert(instance->name()).second) continue;
      const auto on_done = [this, index = scrapes_.size()](http::CallResult result) {
        if (!result.failed() && result.response.status == 200) scrapes_[index].text = std::move(result.response.body);
        if (--open_calls_ == 0) merge();
      };
      scrapes_.push_back({.name = instance->name(), .role = name_of(instance->role())});
      calls_.push_back(
          http::Call(context_.loop, instance->url(), {.path = "/metrics"}, {.on_done = on_done}, kOptions));
    }
    open_calls_ = count_of(calls_);
    if (open_calls_ == 0) merge();
  }

  void merge() {
    size_t bytes = 0;
    for (const InstanceScrape& scrape : scrapes_) bytes += scrape.text.size();
    const auto text = std::make_shared<std::string>(own_->render());
    context_.run_json_work(
        bytes,
        [text, scrapes = std::exchange(scrapes_, {}), scope = scope_] {
          *text +=
              merge_scrapes(scrapes, scope == Scope::kOverview ? page_series() : std::span<const std::string_view>());
        },
        [text, weak = weak_from_this()] {
          if (const auto self = weak.lock()) self->finish_round(*text);
        });
  }

  void finish_round(const std::string& text) {
    for (const http::ReplyPtr& reply : std::exchange(served_, {})) reply->send(http::metrics_response(text));
    if (served_.empty() && !waiting_.empty()) start_round();
  }

  static std::span<const std::string_view> page_series() {
    static constexpr std::string_view kNames[] = {"vllm:num_requests_running",    "vllm:num_requests_waiting",
                                                  "vllm:kv_cache_usage_perc",     "estafet:kv_cache_kept_perc",
                                                  "vllm:generation_tokens_total", "vllm:prompt_tokens_by_source_total"};
    return kNames;
  }

  Context& context_;
  std::shared_ptr<OwnMetrics> own_;
  Scope scope_;
  std::vector<http::ReplyPtr> waiting_;
  std::vector<http::ReplyPtr> served_;  // by the round that is under way
  std::vector<InstanceScrape> scrapes_;
  std::vector<http::Call> calls_;
  int open_calls_ = 0;
};

}  // namespace

void add_metrics_routes(http::RouteTable& routes, Context& context) {
  const auto own = std::make_shared<OwnMetrics>(context);
  const auto metrics = std::make_shared<Scraper>(context, own, Scraper::Scope::kMetrics);
  const auto overview = std::make_shared<Scraper>(context, own, Scraper::Scope::kOverview);
  routes.add("GET", "/metrics", [own, metrics](const http::Request& request, http::ReplyPtr reply) {
    if (request.query == "instances=false") return reply->send(http::metrics_response(own->render()));
    metrics->answer(std::move(reply));
  });
  routes.add("GET", "/overview", [overview](const http::Request& /*request*/, http::ReplyPtr reply) {
    overview->answer(std::move(reply));
  });
}

}  // namespace estafet::router
