#include "api/metrics.h"

#include <fmt/ranges.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/utf8.h"

namespace estafet {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

// The histograms' bounds are vLLM's, so that its dashboards and alerts carry over.
using Buckets = std::vector<double>;

Buckets first_token_buckets() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

Buckets next_token_buckets() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

Buckets request_time_buckets() {
  return {0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

Buckets transfer_time_buckets() { return {0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 5}; }

Buckets post_time_buckets() {
  Buckets buckets = transfer_time_buckets();
  buckets.insert(buckets.begin(), 0.001);
  return buckets;
}

Buckets transfer_size_buckets() {
  Buckets buckets;
  for (unsigned exponent = 11; exponent <= 33; exponent += 2) buckets.push_back(uint64_t{1} << exponent);
  return buckets;
}

Buckets descriptor_buckets() { return {10, 20, 30, 50, 75, 100, 200, 400, 1000, 2000, 4000, 10000, 20000, 50000}; }

// 1, 2, 5, 10, 20, 50... up to `highest`.
Buckets count_buckets(int highest) {
  Buckets buckets;
  for (int64_t decade = 1; decade <= highest; decade *= 10) {
    for (const int step : {1, 2, 5}) {
      if (decade * step <= highest) buckets.push_back(decade * step);
    }
  }
  return buckets;
}

// Makes series with the labels that all of one rank's carry. Asking again gives the same series.
class SeriesRegistry {
 public:
  SeriesRegistry(prometheus::Registry& registry, const std::string& model_name, int rank)
      : registry_(registry), labels_{{"model_name", to_valid_utf8(model_name)}, {"engine", std::to_string(rank)}} {}

  Counter& counter(const char* name, const char* help, const Labels& labels = {}) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(with_own(labels));
  }

  Gauge& gauge(const char* name, const char* help, const Labels& labels = {}) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(with_own(labels));
  }

  // For a gauge whose labels change. `latest` may be null.
  void replace_gauge(Gauge*& latest, const char* name, const char* help, const Labels& labels) {
    auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(registry_);
    if (latest != nullptr) family.Remove(latest);
    latest = &family.Add(with_own(labels));
  }

  Histogram& histogram(const char* name, const char* help, const Buckets& buckets) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_).Add(labels_, buckets);
  }

 private:
  Labels with_own(Labels labels) const {
    labels.insert(labels_.begin(), labels_.end());
    return labels;
  }

  prometheus::Registry& registry_;
  Labels labels_;
};

// An event may feed several series.
std::multimap<EngineCounter, Counter*> make_engine_counters(SeriesRegistry& registry) {
  using enum EngineCounter;
  std::multimap<EngineCounter, Counter*> counters;
  const auto add = [&](EngineCounter event, const char* name, const char* help, const Labels& labels = {}) {
    counters.emplace(event, &registry.counter(name, help, labels));
  };
  for (const auto& [event, source] : {std::pair{kPromptTokensComputed, "local_compute"},
                                      {kPromptTokensFromCache, "local_cache_hit"},
                                      {kPromptTokensTransferred, "external_kv_transfer"}}) {
    add(event, "vllm:prompt_tokens_total", "Prompt tokens.");
    add(event, "vllm:prompt_tokens_by_source_total", "Prompt tokens, by where their KV came from.",
        {{"source", source}});
  }
  add(kGenerationTokens, "vllm:generation_tokens_total", "Generated tokens.");
  add(kPrefixCacheQueries, "vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.");
  add(kPrefixCacheHits, "vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.");
  add(kExternalCacheQueries, "vllm:external_prefix_cache_queries_total",
      "Tokens asked of other instances or of the tiers.");
  add(kExternalCacheHits, "vllm:external_prefix_cache_hits_total",
      "Tokens received from other instances or from the tiers.");
  add(kPreemptions, "vllm:num_preemptions_total", "Sequences that gave up their pages.");
  add(kDrafts, "vllm:spec_decode_num_drafts_total", "Drafts that the model verified.");
  add(kDraftTokens, "vllm:spec_decode_num_draft_tokens_total", "Tokens in those drafts.");
  add(kAcceptedDraftTokens, "vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were right.");
  add(kFailedTransfers, "vllm:nixl_num_failed_transfers_total", "KV transfers that failed.");
  add(kFailedNotifications, "vllm:nixl_num_failed_notifications_total", "Notices that did not reach a peer.");
  add(kExpiredLeases, "vllm:nixl_num_kv_expired_reqs_total", "Leases that ended before their KV was collected.");
  add(kForeignArithmeticTransfers, "estafet:foreign_arithmetic_transfers_total",
      "Transfers of KV that another instruction set or kernel revision computed.");
  return counters;
}

std::map<FinishReason, Counter*> make_finish_counters(SeriesRegistry& registry) {
  using enum FinishReason;
  std::map<FinishReason, Counter*> counters;
  for (const auto& [reason, name] :
       {std::pair{kStop, "stop"}, {kLength, "length"}, {kAbort, "abort"}, {kError, "error"}}) {
    counters[reason] = &registry.counter("vllm:request_success_total", "Choices that have ended, by reason.",
                                         {{"finished_reason", name}});
  }
  return counters;
}

}  // namespace

struct Metrics::Series final : EngineObserver {
  Series(prometheus::Registry& shared, MetricsOptions metrics_options, int rank)
      : options(std::move(metrics_options)), registry(shared, options.model_name, rank) {
    if (options.event_outlets.empty()) return;
    outlet = options.event_outlets.at(rank);
    const Labels ports{{"port", std::to_string(outlet.port)}, {"replay_port", std::to_string(outlet.replay_port)}};
    registry.gauge("estafet:kv_events_info", "Where KV events are published, as labels.", ports).Set(1);
  }

  void count(EngineCounter counter, int64_t amount) override;
  void on_first_token(Duration since_arrival) override { first_token.Observe(to_seconds(since_arrival)); }
  void on_next_token(Duration since_last) override { next_token.Observe(to_seconds(since_last)); }
  void on_draft_token_accepted(int position) override;
  void on_choice_finished(const FinishedChoice& choice) override;
  void on_transfer_finished(const FinishedTransfer& transfer) override;
  BlockEventSink block_event_sink() override { return outlet.sink; }
  void set_gauges(const EngineStatus& status);
  void set_tier_series(const TierStatistics& tiers);

  EventOutlet outlet;
  MetricsOptions options;
  SeriesRegistry registry;
  std::multimap<EngineCounter, Counter*> counters = make_engine_counters(registry);
  std::map<FinishReason, Counter*> finished = make_finish_counters(registry);
  std::vector<Counter*> accepted_by_position;  // grows under the engine's lock
  Gauge* adapters = nullptr;

  Histogram& first_token =
      registry.histogram("vllm:time_to_first_token_seconds", "From arrival to the first token.", first_token_buckets());
  Histogram& next_token =
      registry.histogram("vllm:inter_token_latency_seconds", "From one token to the next.", next_token_buckets());
  Histogram& time_per_token = registry.histogram("vllm:request_time_per_output_token_seconds",
                                                 "A choice's mean time between tokens.", next_token_buckets());
  Histogram& total_time = request_time("vllm:e2e_request_latency_seconds", "From arrival to the last token.");
  Histogram& queue_time = request_time("vllm:request_queue_time_seconds", "From arrival to the first step.");
  Histogram& prefill_time =
      request_time("vllm:request_prefill_time_seconds", "From the first step to the first token.");
  Histogram& decode_time = request_time("vllm:request_decode_time_seconds", "From the first token to the last.");
  Histogram& inference_time =
      request_time("vllm:request_inference_time_seconds", "From the first step to the last token.");

  Histogram& prompt_tokens = token_count("vllm:request_prompt_tokens", "Tokens in a choice's prompt.");
  Histogram& generated_tokens = token_count("vllm:request_generation_tokens", "Tokens that a choice generated.");
  Histogram& max_tokens = token_count("vllm:request_params_max_tokens", "The max_tokens of a choice.");
  Histogram& longest_choice =
      token_count("vllm:request_max_num_generation_tokens", "Tokens in a prompt's longest choice.");
  Histogram& choices = registry.histogram("vllm:request_params_n", "The n of a prompt.", count_buckets(20));

  Histogram& transfer_time =
      registry.histogram("vllm:nixl_xfer_time_seconds", "The duration of a KV transfer.", transfer_time_buckets());
  Histogram& post_time =
      registry.histogram("vllm:nixl_post_time_seconds", "Until a KV transfer's first parcel.", post_time_buckets());
  Histogram& transfer_bytes =
      registry.histogram("vllm:nixl_bytes_transferred", "Bytes in a KV transfer.", transfer_size_buckets());
  Histogram& descriptors =
      registry.histogram("vllm:nixl_num_descriptors", "Runs of memory in a KV transfer.", descriptor_buckets());

  Histogram& request_time(const char* name, const char* help) {
    return registry.histogram(name, help, request_time_buckets());
  }

  Histogram& token_count(const char* name, const char* help) {
    return registry.histogram(name, help, count_buckets(options.max_model_len));
  }
};

void Metrics::Series::count(EngineCounter counter, int64_t amount) {
  const auto [first, last] = counters.equal_range(counter);
  for (auto entry = first; entry != last; ++entry) entry->second->Increment(static_cast<double>(amount));
}

void Metrics::Series::on_draft_token_accepted(int position) {
  while (count_of(accepted_by_position) <= position) {
    accepted_by_position.push_back(&registry.counter("vllm:spec_decode_num_accepted_tokens_per_pos_total",
                                                     "Draft tokens that were right, by their place in the draft.",
                                                     {{"position", std::to_string(accepted_by_position.size())}}));
  }
  accepted_by_position[position]->Increment();
}

void Metrics::Series::on_choice_finished(const FinishedChoice& choice) {
  finished.at(choice.reason)->Increment();
  total_time.Observe(to_seconds(choice.total));
  queue_time.Observe(to_seconds(choice.queued));
  prefill_time.Observe(to_seconds(choice.prefill));
  decode_time.Observe(to_seconds(choice.decode));
  inference_time.Observe(to_seconds(choice.prefill + choice.decode));
  const int gaps = choice.generated_tokens - 1;
  time_per_token.Observe(gaps > 0 ? to_seconds(choice.decode) / gaps : 0);
  prompt_tokens.Observe(choice.prompt_tokens);
  generated_tokens.Observe(choice.generated_tokens);
  max_tokens.Observe(choice.max_tokens);
}

void Metrics::Series::on_transfer_finished(const FinishedTransfer& transfer) {
  transfer_time.Observe(to_seconds(transfer.total_time));
  post_time.Observe(to_seconds(transfer.post_time));
  transfer_bytes.Observe(static_cast<double>(transfer.bytes));
  descriptors.Observe(static_cast<double>(transfer.descriptors));
}

void Metrics::Series::set_tier_series(const TierStatistics& tiers) {
  const auto set_total = [this](const char* name, const char* help, int64_t total) {
    Counter& counter = registry.counter(name, help);
    counter.Increment(static_cast<double>(total) - counter.Value());
  };
  set_total("estafet:tier_written_bytes_total", "Bytes of KV written to disks.", tiers.written_bytes);
  set_total("estafet:tier_read_bytes_total", "Bytes of KV read from disks.", tiers.read_bytes);
  set_total("estafet:tier_failed_writes_total", "Entries that a disk refused, or was too slow for.",
            tiers.failed_writes);
  set_total("estafet:tier_failed_reads_total", "Entries that a load needed and did not get.", tiers.failed_reads);
  registry.gauge("estafet:tier_host_bytes", "Bytes of KV in the host tier.").Set(static_cast<double>(tiers.host_bytes));
  registry.gauge("estafet:tier_pending_stores", "Copies and writes to the tiers that have not ended.")
      .Set(static_cast<double>(tiers.pending_stores));
}

void Metrics::Series::set_gauges(const EngineStatus& status) {
  if (status.tiers) set_tier_series(*status.tiers);
  Counter& dropped = registry.counter("estafet:dropped_log_lines_total", "Lines that the log's reader did not take.");
  dropped.Increment(static_cast<double>(dropped_log_lines()) - dropped.Value());
  registry.gauge("vllm:num_requests_running", "Sequences that are being computed.").Set(status.running);
  registry.gauge("vllm:num_requests_waiting", "Sequences that wait for their turn or their KV.").Set(status.waiting);
  registry.gauge("vllm:kv_cache_usage_perc", "The share of pages that a request or a lease holds, from 0 to 1.")
      .Set(status.usage);
  registry.gauge("estafet:kv_cache_kept_perc", "The share of the cache that is free but keeps a prefix, from 0 to 1.")
      .Set(status.kept);
  registry.gauge("estafet:host_kv_cache_usage_perc", "The share of host staging pages that are held, from 0 to 1.")
      .Set(status.host_usage);
  registry.gauge("estafet:kv_leases", "Leases on KV that is kept for a peer.").Set(status.leases);
  registry
      .gauge("vllm:cache_config_info", "The cache's settings, as labels.",
             {{"block_size", std::to_string(options.block_size)},
              {"num_gpu_blocks", std::to_string(status.total_pages)},
              {"enable_prefix_caching", options.prefix_caching ? "True" : "False"}})
      .Set(1);
  registry.replace_gauge(adapters, "vllm:lora_requests_info",
                         "LoRA adapters in use, as labels, at the time of this value.",
                         {{"max_lora", std::to_string(options.max_adapters)},
                          {"running_lora_adapters", fmt::format("{}", fmt::join(status.running_adapters, ","))},
                          {"waiting_lora_adapters", fmt::format("{}", fmt::join(status.waiting_adapters, ","))}});
  adapters->SetToCurrentTime();
}

struct Metrics::AllSeries {
  std::mutex rendering;
  prometheus::Registry registry;
  std::deque<Series> ranks;
};

Metrics::Metrics(const MetricsOptions& options) : all_(std::make_unique<AllSeries>()) {
  for (int index = 0; index < options.ranks; ++index) all_->ranks.emplace_back(all_->registry, options, index);
}

Metrics::~Metrics() = default;

EngineObserver& Metrics::rank(int index) { return all_->ranks.at(index); }

void Metrics::on_prompt_finished(int rank, int choices, int most_generated_tokens) {
  Series& series = all_->ranks.at(rank);
  series.choices.Observe(choices);
  series.longest_choice.Observe(most_generated_tokens);
}

std::string Metrics::render(std::span<const EngineStatus> statuses) {
  const std::scoped_lock lock(all_->rendering);
  for (size_t index = 0; index < statuses.size(); ++index) all_->ranks.at(index).set_gauges(statuses[index]);
  return prometheus::TextSerializer().Serialize(all_->registry.Collect());
}

}  // namespace estafet
