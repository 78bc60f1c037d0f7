#include "router/fleet/monitor.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>
#include <vector>

#include "base/log.h"
#include "http/model_card.h"
#include "router/fleet/instance_metrics.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

// An instance that is not up is asked this often at first, so that it is used as soon as it returns.
constexpr Duration kQuickInterval = std::chrono::milliseconds(100);
constexpr int kQuickProbes = 600;
// A new instance may fail this many probes before the log says why.
constexpr int kSilentProbes = 20;
constexpr size_t kMaxProbeReplyBytes = size_t{16} << 20U;
constexpr Duration kExhaustionWarningInterval = std::chrono::seconds(10);

std::string describe_refusal(const http::Response& response) {
  constexpr size_t kMaxShownBytes = 300;
  const Json reply = http::parse_reply(response.body);
  const Json& message = member(member(reply, "error"), "message");
  const std::string cause = message.is_string() ? ": " + message.get<std::string>().substr(0, kMaxShownBytes) : "";
  return fmt::format("/health answered {}{}", response.status, cause);
}

}  // namespace

Monitor::Monitor(http::EventLoop& loop, const Options& options, Fleet& fleet, Callback on_up, Callback on_lost)
    : loop_(loop), options_(options), fleet_(fleet), on_up_(std::move(on_up)), on_lost_(std::move(on_lost)) {}

void Monitor::watch(InstancePtr instance) { probe(watches_.emplace_back(loop_, std::move(instance))); }

std::vector<InstancePtr> Monitor::watched() const {
  std::vector<InstancePtr> instances;
  instances.reserve(watches_.size());
  for (const Watch& watch : watches_) instances.push_back(watch.instance);
  return instances;
}

void Monitor::check_now(const Instance& instance) {
  for (Watch& watch : watches_) {
    if (watch.instance.get() == &instance) probe(watch);
  }
}

void Monitor::refresh(const Instance& instance, http::Task done) {
  const auto watch = std::ranges::find(watches_, &instance, [](const Watch& each) { return each.instance.get(); });
  if (watch == watches_.end()) return loop_.post(std::move(done));
  watch->waiting_for_probe.push_back(std::move(done));
  watch->probe.cancel();
  probe(*watch);
}

void Monitor::release_waiting(Watch& watch) {
  for (http::Task& done : std::exchange(watch.waiting_for_probe, {})) loop_.post(std::move(done));
}

void Monitor::set_health(Instance& instance, Health health, std::string_view reason) {
  if (instance.health() == health) return;
  instance.set_health(health);
  if (health == Health::kUp) {
    log_info("{} is up", instance.title());
  } else if (!instance.has_been_up() || instance.leaving) {
    log_info("{} is {}: {}", instance.title(), name_of(health), reason);
  } else {
    log_warning("{} is {}: {}", instance.title(), name_of(health), reason);
  }
}

void Monitor::on_exhausted(const http::CallResult& result) {
  if (Clock::now() < warn_after_) return;
  warn_after_ = Clock::now() + kExhaustionWarningInterval;
  log_warning("The router is out of file descriptors, and needs up to three a request: raise `ulimit -n` ({})",
              result.error);
}

// A probe has no timeout of its own: however late its answer, it shows that the instance was only busy.
void Monitor::probe(Watch& watch) {
  if (watch.probe.is_running()) return;
  watch.probe =
      http::Call(loop_, watch.instance->url(), {.path = "/health", .headers = {{"Accept", http::kModelCardType}}},
                 {.on_done = [this, &watch](const http::CallResult& result) { on_probe_done(watch, result); }},
                 {.max_body_bytes = kMaxProbeReplyBytes});
  tick_after(watch, kQuickInterval);
}

void Monitor::on_probe_done(Watch& watch, const http::CallResult& result) {
  Instance& instance = *watch.instance;
  release_waiting(watch);
  watch.could_probe = result.failure != http::CallFailure::kExhausted;
  if (!watch.could_probe) {
    on_exhausted(result);
    return tick_after(watch, kQuickInterval);
  }
  bool is_new = instance.health() != Health::kUp;
  if (result.failed()) {
    set_health(instance, Health::kDown, result.error);
    if (watch.failed_probes == kSilentProbes && !instance.has_been_up()) {
      log_warning("{} has not come up: {}", instance.title(), result.error);
    }
  } else if (result.response.status != 200) {
    instance.on_heard();
    set_health(instance, Health::kUnready, describe_refusal(result.response));
  } else {
    instance.on_heard();
    set_health(instance, Health::kUp, {});
    instance.ledger.set_capacity(http::read_capacity_header(result.response.headers).value_or(Capacity{}));
    http::ModelCard card = http::read_model_card(result.response.body);
    http::ModelCard known = instance.card();
    known.adapters = card.adapters;
    const bool has_changed = card != known;
    fleet_.set_card(instance, std::move(card));
    if (has_changed) warn_of_namesakes(instance);
    is_new = is_new || has_changed;
  }
  const bool up = instance.health() == Health::kUp;
  watch.failed_probes = up ? 0 : std::min(watch.failed_probes + 1, kQuickProbes);
  const bool quick = !up && watch.failed_probes < kQuickProbes;
  tick_after(watch, quick ? std::min(kQuickInterval, options_.health_interval) : options_.health_interval);
  if (up && is_new) on_came_up(watch);
}

void Monitor::warn_of_namesakes(const Instance& instance) const {
  const http::ModelCard& own = instance.card();
  if (own.names.empty() || instance.group) return;
  for (const InstancePtr& other : fleet_.members()) {
    const http::ModelCard& theirs = other->card();
    if (theirs.names.empty() || !theirs.may_serve(own.names.front()) || theirs.identity == own.identity) continue;
    log_warning(
        "{} and {} both serve {}, with different {}. No stream moves between them", instance.url().to_string(),
        other->url().to_string(), own.names.front(),
        theirs.weights == own.weights ? "tokenizers, chat templates or generation defaults" : "weights or precisions");
    return;
  }
}

void Monitor::on_came_up(Watch& watch) {
  on_up_(watch.instance);
  const auto size_index = [this, &watch](const http::CallResult& result) {
    subscribe(watch, read_event_sources(result.response.body, watch.instance->url().endpoint.host));
    const std::vector<int64_t> tokens = read_cache_tokens(result.response.body);
    if (tokens.empty()) return;
    watch.instance->ranks = count_of(tokens);
    watch.instance->set_cache_tokens(std::reduce(tokens.begin(), tokens.end()));
  };
  watch.scrape = http::Call(loop_, watch.instance->url(), {.path = "/metrics"}, {.on_done = size_index},
                            {.timeout = options_.health_timeout, .max_body_bytes = kMaxProbeReplyBytes});
  // Instances often start together, and the first requests should find all of them.
  for (Watch& other : watches_) {
    if (other.instance->health() != Health::kUp) probe(other);
  }
}

void Monitor::subscribe(Watch& watch, const std::vector<messaging::EventSource>& sources) {
  watch.subscribers.clear();
  watch.subscribed = std::make_shared<Instance*>(watch.instance.get());
  watch.instance->expect_events(count_of(sources));
  try {
    for (int rank = 0; rank < count_of(sources); ++rank) {
      const auto deliver = [this, weak = std::weak_ptr(watch.subscribed), rank](messaging::EventBatch batch) {
        loop_.post([weak, rank, batch = std::move(batch)] {
          if (const auto instance = weak.lock()) (*instance)->on_events(rank, batch);
        });
      };
      watch.subscribers.emplace_back(sources[rank], deliver);
    }
  } catch (const std::exception& error) {
    log_warning("Cannot follow the KV events of {}: {}", watch.instance->url().to_string(), error.what());
  }
}

void Monitor::tick_after(Watch& watch, Duration delay) {
  watch.timer.start(delay, [this, &watch, delay] { tick(watch, delay); });
}

// Silence is counted in ticks and not by the clock, so time in which the router itself did not run is left out.
void Monitor::tick(Watch& watch, Duration waited) {
  Instance& instance = *watch.instance;
  if (instance.leaving && instance.load == 0) {
    release_waiting(watch);
    watches_.remove_if([gone = &watch](const Watch& other) { return &other == gone; });
    return;
  }
  const bool silent = watch.probe.is_running() || (instance.health() == Health::kDown && watch.could_probe);
  if (silent && instance.on_silence(waited) >= options_.health_timeout) {
    set_health(instance, Health::kDown, fmt::format("no answer for {} s", to_seconds(options_.health_timeout)));
    instance.on_heard();
    watch.probe.cancel();
    release_waiting(watch);
    on_lost_(watch.instance);
  }
  if (watch.probe.is_running()) return tick_after(watch, kQuickInterval);
  probe(watch);
}

}  // namespace estafet::router
