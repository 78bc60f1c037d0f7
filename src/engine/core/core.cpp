#include "engine/core/core.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

constexpr int kMostTokensInASequence = 1 << 30;

void drop_what_cannot_apply(Request& request, const EngineOptions& options) {
  // A mask is for one position.
  if (!options.speculation || !request.constraints.empty()) request.speculates = false;
  if (!options.transfer) {
    request.fetch.reset();
    request.offer.reset();
  }
  // A second token would be written into the tile that a peer is reading.
  if (request.offer && request.offer->handover == Handover::kPrompt) {
    request.choices = 1;
    request.max_tokens = 1;
    request.resumed_output.clear();
  }
}

}  // namespace

Core::Core(const EngineOptions& options, const CacheLayout& layout, DiscardPages discard, EngineObserver& observer,
           TimeSource now, Endpoint endpoint)
    : options_(options),
      observer_(observer),
      now_(std::move(now)),
      endpoint_(std::move(endpoint)),
      pools_(layout, std::move(discard)),
      journal_(pools_, observer.block_event_sink()),
      scheduler_(options.scheduler(), pools_, [this] { return exchange_ && exchange_->holder.evict_conversation(); }),
      speculator_(options.speculation ? options.speculation->draft_length : std::nullopt),
      longest_sequence_(scheduler_.policy().longest_sequence(kMostTokensInASequence)),
      last_progress_(now_()) {
  if (options.transfer) exchange_.emplace(*options.transfer, layout);
}

RequestId Core::submit(Request request, OutputSink sink) {
  drop_what_cannot_apply(request, options_);
  check_room(request);
  const RequestId id = std::exchange(next_id_, next_id_ + request.choices);
  unfinished_choices_ += request.choices;
  Job& job = jobs_.emplace(id, Job(id, std::move(request), options_, std::move(sink), observer_, now_())).first->second;

  const bool fetching = job.request().fetch && start_fetch(job);
  if (!job.lead()) {
    start_followers(job);
  } else if (job.offers(Handover::kPrompt) && !offer_prompt(job)) {
    finish_choice(job, {.finish = FinishReason::kLength});
  } else if (!fetching) {
    scheduler_.add(job.spec(job.choice_of(*job.lead())));
    search_tiers(*job.lead());
  }
  forget_if_finished(job);
  return id;
}

void Core::stop_choice(RequestId id, int choice) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  if (choice < 0 || choice >= job.request().choices || job.finished(choice)) return;
  finish_choice(job, {.choice = choice, .finish = FinishReason::kStop});
  if (job.sequence_of(choice) == job.lead() && !job.prompt_done()) start_followers(job);
  forget_if_finished(job);
}

void Core::abort(RequestId id) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) end_job(found->second, std::nullopt);
}

void Core::fail_all(const std::string& reason) {
  failure_ = reason;
  while (!jobs_.empty()) end_job(jobs_.begin()->second, Error(ErrorKind::kInternal, reason));
}

void Core::reset_prefix_cache() {
  journal_.on_cleared();
  pools_.unpublish_all();
}

bool Core::settle() {
  bool changed = exchange_ && settle_transfers();
  changed |= settle_tiers();
  changed |= std::exchange(last_held_pages_, pools_.held()) != pools_.held();
  journal_.flush();
  return changed;
}

std::optional<Step> Core::take_step() {
  Schedule schedule =
      scheduler_.next([this](SequenceId id, int streams) { return speculator_.length_to_verify(id, streams); });
  for (const SequenceId sequence : schedule.preempted) {
    observer_.count(EngineCounter::kPreemptions, 1);
    if (exchange_) exchange_->holder.detach(sequence);
    search_tiers(sequence);
  }
  for (const Admission& admission : schedule.admitted) on_admitted(admission);
  if (schedule.chunks.empty()) return std::nullopt;

  Step step;
  std::vector<SharedPages>& pins = staging_pins_.emplace_back();
  const Time now = now_();
  for (auto& [id, chunk, pages, drafted] : schedule.chunks) {
    step.entries.push_back({.sequence = id,
                            .chunk = chunk,
                            .tokens = scheduler_.tokens(id),
                            .pages = std::move(pages),
                            .drafted = drafted});
    Job& job = *find_job(id);
    job.describe(step.entries.back(), now);
    if (!job.offers(Handover::kPrompt)) continue;
    step.reports_layers = true;
    if (auto staged = exchange_->holder.on_scheduled(id, scheduler_.pages(id).share(), chunk.end)) {
      step.staging.push_back(std::move(staged->staging));
      pins.push_back(std::move(staged->pages));
    }
  }
  speculator_.complete(step);
  return step;
}

bool Core::is_wanted(const Step& step) const {
  return std::ranges::any_of(step.entries, [&](const StepEntry& entry) { return scheduler_.contains(entry.sequence); });
}

bool Core::on_layer_computed(const Step& step, int layer) {
  if (!exchange_) return false;
  bool awaited = false;
  for (const StepEntry& entry : step.entries) {
    awaited |= exchange_->holder.on_layer_computed(entry.sequence, entry.chunk.end, layer);
  }
  return awaited;
}

void Core::finish_step(const Step& step, std::vector<EntryResult> results, Duration duration) {
  ESTAFET_CHECK(!results.empty() || !is_wanted(step));
  if (!results.empty()) speculator_.observe(step, results, duration);
  accept_drafts(step, results);
  scheduler_.retire_step(results.empty() ? std::nullopt : std::optional(to_seconds(duration)));
  staging_pins_.pop_front();
  last_progress_ = now_();
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    if (scheduler_.contains(entry.sequence)) finish_entry(entry, std::move(results[index]));
  }
}

EngineStatus Core::status() const {
  EngineStatus status{.running = scheduler_.admitted_count(),
                      .waiting = unfinished_choices_ - scheduler_.admitted_count(),
                      .held_pages = pools_.held(),
                      .total_pages = std::ranges::max(pools_.layout().pools, {}, &PoolLayout::pages).pages,
                      .usage = pools_.usage(),
                      .drained = jobs_.empty(),
                      .failure = failure_};
  if (tiers_) {
    status.tiers = tiers_->statistics();
    status.drained = status.drained && tiers_->saver.copies() == 0;
  }
  if (!exchange_) return status;
  status.leases = exchange_->holder.lease_count();
  status.drained = status.drained && !exchange_->holder.holds_prompts() && exchange_->fetcher.idle();
  if (const StagingPool* staging = exchange_->holder.staging()) {
    status.held_host_pages = staging->pages().held();
    status.host_usage = staging->pages().usage();
  }
  return status;
}

void Core::check_room(const Request& request) const {
  if (!failure_.empty()) fail(ErrorKind::kUnavailable, "the engine has failed: {}", failure_);
  const int64_t longest = std::ssize(request.prompt) + std::max(request.max_tokens - 1, 0);
  if (longest > longest_sequence_) {
    fail_field("max_tokens", "the request needs {} tokens of a cache of {}", longest, longest_sequence_);
  }
  const int waiting = unfinished_choices_ - scheduler_.admitted_count();
  if (waiting > 0 && waiting + request.choices > options_.max_waiting) {
    fail(ErrorKind::kOverloaded, "the queue is full, with {} sequences waiting; try again later", waiting);
  }
}

Job* Core::find_job(SequenceId sequence) {
  const auto after = jobs_.upper_bound(sequence);
  if (after == jobs_.begin()) return nullptr;
  Job& job = std::prev(after)->second;
  return sequence < job.sequence_of(job.request().choices) ? &job : nullptr;
}

void Core::start_followers(Job& job) {
  for (int choice = 0; choice < job.request().choices; ++choice) {
    if (job.finished(choice) || job.sequence_of(choice) == job.lead()) continue;
    const FinishReason reason = job.reason_to_finish(choice);
    if (reason == FinishReason::kNone) {
      scheduler_.add(job.spec(choice));
    } else {
      finish_choice(job, {.choice = choice, .finish = reason});
    }
  }
}

void Core::on_admitted(const Admission& admission) {
  Job& job = *find_job(admission.id);
  job.on_admitted(admission);
  last_progress_ = now_();
  if (tiers_ && tiers_->loader.knows(admission.id)) {
    tiers_->loader.load(admission.id, scheduler_.pages(admission.id), admission.load, now_());
  } else if (!admission.load.empty()) {
    exchange_->fetcher.read(admission.id, admission.load, scheduler_.pages(admission.id).load_destination());
  } else if (job.request().fetch) {
    exchange_->fetcher.cancel(admission.id, now_());
  }
  if (job.offers(Handover::kPrompt)) {
    exchange_->holder.attach(admission.id, scheduler_.pages(admission.id).share());
  }
}

void Core::accept_drafts(const Step& step, std::span<const EntryResult> results) {
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    if (entry.drafted == 0 || !scheduler_.contains(entry.sequence)) continue;
    const int accepted = count_of(results[index].samples) - 1;
    scheduler_.accept(entry.sequence, std::span(entry.tokens).subspan(entry.known(), accepted));
    find_job(entry.sequence)->on_draft_verified(entry.drafted, accepted);
  }
}

void Core::finish_entry(const StepEntry& entry, EntryResult result) {
  Job& job = *find_job(entry.sequence);
  job.on_scored(entry.scored, std::move(result.scores));
  if (exchange_) exchange_->holder.on_computed(entry.sequence, entry.chunk.end - entry.drafted);
  journal_.on_computed(scheduler_.pages(entry.sequence), entry.chunk.begin);
  save_to_tiers(job, entry.sequence, /*last=*/false);
  if (entry.chunk.end < count_of(entry.tokens)) return;

  const bool ends_prompt = entry.sequence == job.lead() && !job.prompt_done();
  if (ends_prompt) job.on_prompt_done();
  Output output{.choice = entry.choice};
  for (Sample& sample : result.samples) {
    if (output.sample) job.report(std::exchange(output, {.choice = entry.choice}), now_());
    job.on_token(entry.choice, sample.token, now_());
    output.sample = std::move(sample);
  }
  output.finish = job.reason_to_finish(entry.choice);
  if (output.finish == FinishReason::kNone) {
    scheduler_.append(entry.sequence, output.sample->token);
    speculator_.keep(entry.sequence, job.usable_part(entry.choice, result.draft.tokens));
    job.report(std::move(output), now_());
  } else {
    finish_choice(job, std::move(output));
  }
  if (ends_prompt) start_followers(job);
  forget_if_finished(job);
}

void Core::finish_choice(Job& job, Output output) {
  if (output.choice == 0 && job.request().offer) output.ticket = conclude_offer(job);
  save_to_tiers(job, job.sequence_of(output.choice), /*last=*/true);
  drop_sequence(job.sequence_of(output.choice));
  --unfinished_choices_;
  job.report(std::move(output), now_());
}

void Core::end_job(Job& job, std::optional<Error> error) {
  for (int choice = 0; choice < job.request().choices; ++choice) drop_sequence(job.sequence_of(choice));
  if (exchange_) exchange_->holder.withdraw(job.id(), now_());
  unfinished_choices_ -= job.unfinished();
  job.end(std::move(error), now_());
  forget_if_finished(job);
}

void Core::drop_sequence(SequenceId sequence) {
  if (scheduler_.contains(sequence)) scheduler_.remove(sequence);
  speculator_.forget(sequence);
  if (tiers_) tiers_->forget(sequence);
  if (exchange_) exchange_->fetcher.cancel(sequence, now_());
}

void Core::forget_if_finished(const Job& job) {
  if (job.unfinished() == 0) jobs_.erase(job.id());
}

}  // namespace estafet
