#include "router/roles/dispatcher.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace estafet::router {
namespace {

// A prompt whose end will be seen keeps this share of its work until then, and holds up those behind it.
constexpr double kShareLeftUntilSeen = 0.1;
// The rate of prompts is taken over this many times the first token's target.
constexpr double kTargetsInWindow = 0.5;
// A lull in the streams is not believed before this many.
constexpr double kTargetsInPeak = 2;
constexpr double kRepliesInMean = 64;
// A link that has proved too slow is tried again after some such times.
constexpr double kTransferMemorySeconds = 300;
// Until transfers have been timed, one is taken to cost this share of its prompt. The guess weighs as so many tokens.
constexpr double kGuessedTransferShare = 0.05;
constexpr double kWeightOfTransferGuess = 1000;
// Roles are reviewed after a request for every so many instances.
constexpr int kInstancesPerReview = 8;

}  // namespace

void Ledger::advance(double now, double reply_tokens) {
  const double elapsed = now - std::exchange(time_, now);
  Load& load = state_.load;
  if (elapsed <= 0 || (waiting_.empty() && running_.empty())) return;
  const StepCosts& costs = state_.costs;
  double for_streams = elapsed;
  for (double left = elapsed; left > 0 && !waiting_.empty();) {
    Entry& entry = waiting_.front();
    const double rate = prompt_time_share(costs, state_.capacity, load);
    const double whole = std::max(costs.of_prompts(entry.work), 1e-12);
    const double open = entry.left - (entry.is_watched ? kShareLeftUntilSeen : 0);
    const double share = std::clamp(left * rate / whole, 0.0, std::max(open, 0.0));
    compute(entry, share);
    left -= share * whole / rate;
    for_streams -= share * whole;
    if (entry.is_watched || share < open) break;
    start(waiting_.begin());
  }
  if (load.running_streams == 0) return;
  const double steps = for_streams / costs.of_streams(load.running_streams, load.context);
  steps_ += steps;
  load.context += steps * load.running_streams;
  load.beside_streams = load.beside_streams * (1 / (1 + 2 * steps / reply_tokens));
}

void Ledger::compute(Entry& entry, double share) {
  Load& load = state_.load;
  entry.left -= share;
  load.queued = load.queued + entry.work * -share;
  if (load.running_streams > 0) load.beside_streams = load.beside_streams + entry.work * share;
}

void Ledger::start(Entries::iterator entry) {
  compute(*entry, entry->left);
  entry->is_running = true;
  entry->first_step = steps_;
  state_.load.running_streams += entry->streams;
  running_.splice(running_.end(), waiting_, entry);
  if (waiting_.empty()) state_.load.queued = {};
}

void Ledger::close(Entries::iterator entry) {
  if (!entry->is_running) start(entry);
  Load& load = state_.load;
  load.streams -= entry->streams;
  load.running_streams -= entry->streams;
  load.context -= entry->context + entry->streams * (steps_ - entry->first_step);
  running_.erase(entry);
  if (load.running_streams == 0) load.beside_streams = {};
  if (load.streams == 0) load.context = 0;
}

Dispatcher::Dispatcher(const Options& options, std::function<double()> now)
    : targets_(options.targets), split_threshold_(options.split_threshold), now_(std::move(now)), time_(now_()) {}

Situation Dispatcher::survey(std::span<const Candidate> candidates) {
  // An instance that has no costs yet is taken to be as fast as the best on its kind of device, so it gets work.
  std::array<std::optional<StepCosts>, 2> best;
  for (const Candidate& candidate : candidates) {
    const Capacity& capacity = candidate.ledger->capacity();
    std::optional<StepCosts>& known = best[capacity.on_gpu ? 1 : 0];
    if (capacity.costs && (!known || capacity.costs->prompt_token < known->prompt_token)) known = capacity.costs;
  }
  const std::array guesses{best[0].value_or(kTypicalCpuCosts), best[1].value_or(kTypicalGpuCosts)};
  const double now = now_();
  double prompt_token = 1;
  states_.clear();
  for (const auto& [ledger, cached_tokens] : candidates) {
    ledger->state_.costs = ledger->capacity().costs.value_or(guesses[ledger->capacity().on_gpu ? 1 : 0]);
    ledger->advance(now, reply_tokens_);
    states_.emplace_back(ledger->state_).cached_tokens = cached_tokens;
    prompt_token = std::min(prompt_token, ledger->state_.costs.prompt_token);
  }

  const double elapsed = now - std::exchange(time_, now);
  const double window = kTargetsInWindow * targets_.first_token;
  recent_prompts_ = recent_prompts_ * std::exp(-elapsed / window);
  peak_tokens_per_second_ *= std::exp(-elapsed / (kTargetsInPeak * targets_.first_token));
  const double kept = std::exp(-elapsed / kTransferMemorySeconds);
  transferred_tokens_ *= kept;
  transfer_seconds_ *= kept;
  const double transfer = (transfer_seconds_ + kWeightOfTransferGuess * kGuessedTransferShare * prompt_token) /
                          (transferred_tokens_ + kWeightOfTransferGuess);
  return {.targets = targets_,
          .split_threshold = split_threshold_,
          .traffic = {recent_prompts_ * (1 / window), reply_tokens_, std::max(transfer, 0.0)},
          .instances = states_};
}

Placement Dispatcher::place_request(std::span<const Candidate> candidates, const RequestSize& request, bool has_all) {
  Situation situation = survey(candidates);
  if (has_all && ++placed_since_review_ > count_of(candidates) / kInstancesPerReview) {
    placed_since_review_ = 0;
    peak_tokens_per_second_ = std::max(peak_tokens_per_second_, tokens_per_second(situation));
    situation.traffic.tokens_per_second = peak_tokens_per_second_;
    for (size_t index = 0; const Role role : assign_roles(situation)) {
      candidates[index].ledger->state_.present_role = states_[index].present_role = role;
      ++index;
    }
  }
  return router::place_request(situation, request);
}

int Dispatcher::place_stream(std::span<const Candidate> candidates, const RequestSize& request) {
  return router::place_stream(survey(candidates), request);
}

Booking::Booking(Dispatcher& dispatcher, Candidate instance, Kind kind, const RequestSize& request, bool is_streamed)
    : dispatcher_(dispatcher), ledger_(*instance.ledger), start_(dispatcher.now_()) {
  dispatcher_.advance(ledger_);
  const bool computes = kind == Kind::kPrompt || kind == Kind::kWhole;
  const double streams = kind == Kind::kPrompt ? 0 : request.streams;
  entry_ = ledger_.waiting_.insert(ledger_.waiting_.end(),
                                   {.work = computes ? request.work(instance.cached_tokens) : PromptWork{},
                                    .streams = streams,
                                    .context = streams * request.tokens / request.prompts,
                                    .is_watched = is_streamed || kind == Kind::kPrompt});
  Load& load = ledger_.state_.load;
  load.streams += entry_->streams;
  load.context += entry_->context;
  load.queued = load.queued + entry_->work;
  dispatcher_.recent_prompts_ = dispatcher_.recent_prompts_ + entry_->work;
  if (!computes) ledger_.start(entry_);
  if (kind == Kind::kFetched) fetched_tokens_ = request.tokens - instance.cached_tokens;
}

Booking::~Booking() {
  dispatcher_.advance(ledger_);
  ledger_.close(entry_);
}

void Booking::on_token() {
  if (std::exchange(has_token_, true)) return;
  dispatcher_.advance(ledger_);
  if (!entry_->is_running) ledger_.start(entry_);
  // Beside prompts, or on a full instance, the wait would say little about the link.
  const InstanceState& state = ledger_.state_;
  const Load& load = state.load;
  if (fetched_tokens_ <= 0 || !ledger_.waiting_.empty() || load.streams > state.capacity.max_streams ||
      load.context > static_cast<double>(state.capacity.cache_tokens)) {
    return;
  }
  dispatcher_.transferred_tokens_ += fetched_tokens_;
  dispatcher_.transfer_seconds_ +=
      dispatcher_.now_() - start_ - 1.5 * state.costs.of_streams(load.streams, load.context);
}

void Booking::on_reply_complete() {
  dispatcher_.advance(ledger_);
  const double tokens = entry_->is_running ? std::max(ledger_.steps_ - entry_->first_step, 1.0) : 1;
  dispatcher_.replies_ = std::min(dispatcher_.replies_ + 1, kRepliesInMean);
  dispatcher_.reply_tokens_ += (tokens - dispatcher_.reply_tokens_) / dispatcher_.replies_;
}

}  // namespace estafet::router
