#include "engine/core/connectors.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace estafet {
namespace {

// State cannot be rewound, so for every model the instance that goes on runs the last prompt token itself.
TokenHashes handed_over_tokens(const Job& job) { return TokenHashes::of(job.prompt(), job.prompt().size() - 1); }

}  // namespace

void TierConnector::open(const TierOptions& options, TierHost host, PagePools& pools, BlockJournal& journal) {
  tiers_.emplace(options, std::move(host), pools, scheduler_.policy().match_unit(), journal);
}

bool TierConnector::settle() {
  bool changed = false;
  while (const std::optional<TierEvent> event = tiers_ ? tiers_->loader.take_event() : std::nullopt) {
    std::visit([&](const auto& news) { handle(event->sequence, news); }, event->news);
    changed = true;
  }
  return changed;
}

void TierConnector::search(SequenceId sequence, int limit) {
  if (!tiers_) return;
  scheduler_.hold(sequence);
  const Job& job = *jobs_.of_sequence(sequence);
  const SequencePages& pages = scheduler_.pages(sequence);
  // What a preempted sequence has cached is about to be evicted.
  const int cached = job.has_run(sequence) ? 0 : pages.find_start({}).cached;
  const int most = pages.use().reads ? std::min(pages.chain().size() - 1 - cached, job.request().tier_caps.load) : 0;
  tiers_->loader.look_up(sequence, pages.chain(), {cached, std::min(cached + most, limit)});
}

bool TierConnector::start_load(const Admission& admission) {
  if (!tiers_ || !tiers_->loader.knows(admission.id)) return false;
  tiers_->loader.load(admission.id, scheduler_.pages(admission.id), admission.load, now_());
  return true;
}

void TierConnector::save(const Job& job, SequenceId sequence, bool last) {
  if (!tiers_ || !scheduler_.contains(sequence)) return;
  tiers_->saver.save(sequence, scheduler_.pages(sequence), job.request().tier_caps.store, last, now_());
}

void TierConnector::forget(SequenceId sequence) {
  if (tiers_) tiers_->forget(sequence);
}

void TierConnector::on_foreign_arithmetic() {
  if (tiers_) tiers_->saver.on_foreign_arithmetic();
}

void TierConnector::add_to(EngineStatus& status) const {
  if (!tiers_) return;
  status.tiers = tiers_->statistics();
  status.drained = status.drained && tiers_->saver.copies() == 0;
}

void TierConnector::handle(SequenceId sequence, const TierFound& event) {
  if (event.tokens == 0) tiers_->loader.cancel(sequence);
  scheduler_.resume(sequence, {.tokens = event.tokens});
}

void TierConnector::handle(SequenceId sequence, const TierLoaded& event) {
  scheduler_.finish_load(sequence);
  if (const Job* job = jobs_.of_sequence(sequence)) job->enter(RequestProgress::Stage::kQueue);
  if (event.foreign_arithmetic) listener_.on_foreign_arithmetic();
}

// Whatever the load wrote goes with its pages, which were never published.
void TierConnector::handle(SequenceId sequence, const TierLoadFailed& event) {
  listener_.on_pages_taken(sequence);
  search(sequence, event.limit);
}

PeerConnector::PeerConnector(const EngineOptions& options, Endpoint endpoint, Scheduler& scheduler, Jobs& jobs,
                             TierConnector& tiers, ConnectorListener& listener, EngineObserver& observer,
                             const TimeSource& now)
    : options_(options),
      endpoint_(std::move(endpoint)),
      scheduler_(scheduler),
      jobs_(jobs),
      tiers_(tiers),
      listener_(listener),
      observer_(observer),
      now_(now),
      last_progress_(now()) {
  if (options.transfer) exchange_.emplace(*options.transfer, scheduler.policy().layout());
}

bool PeerConnector::settle() {
  if (!exchange_) return false;
  std::vector<TransferEvent>& events = exchange_->outbox.events;
  const bool changed = !events.empty();
  while (!events.empty()) {
    for (const TransferEvent& event : std::exchange(events, {})) {
      std::visit([this](const auto& body) { handle(body); }, event);
    }
  }
  return changed;
}

void PeerConnector::tick() {
  const Time now = now_();
  exchange_->holder.expire(now);
  exchange_->fetcher.keep_alive(now);
  // Two instances that prefill for each other can fill both pools with leases that heartbeats never let end.
  if (scheduler_.steps_in_flight() > 0 || scheduler_.waiting_count() == 0 || !exchange_->holder.holds_prompts()) {
    last_progress_ = now;
  } else if (now - last_progress_ > options_.transfer->lease_duration) {
    exchange_->fetcher.give_up_waiting(now);
  }
}

std::optional<Ticket> PeerConnector::address() const {
  if (!options_.transfer) return std::nullopt;
  return Ticket{
      .holder = endpoint_, .engine_id = options_.transfer->engine_id, .incarnation = options_.transfer->incarnation};
}

bool PeerConnector::offer_prompt(const Job& job) {
  const Request& request = job.request();
  return exchange_->holder.offer(job.id(), *request.offer, handed_over_tokens(job), now_()) || request.prompt_logprobs;
}

// Scoring a prompt needs its logits, not its KV.
bool PeerConnector::start_fetch(const Job& job) {
  const Request& request = job.request();
  if (!job.lead() || request.prompt_logprobs ||
      !scheduler_.would_load(spec_with_load(job, count_of(request.prompt) - 1))) {
    exchange_->fetcher.release(*request.fetch, now_());
    return false;
  }
  job.enter(RequestProgress::Stage::kTransfer);
  exchange_->fetcher.start(*job.lead(), *request.fetch, handed_over_tokens(job), now_());
  return true;
}

SequenceSpec PeerConnector::spec_with_load(const Job& job, int loadable) const {
  SequenceSpec spec = job.spec(job.choice_of(*job.lead()));
  spec.loadable.tokens = loadable;
  if (job.request().fetch->handover == Handover::kConversation) {
    spec.loadable.minimum = options_.transfer->conversation_threshold;
  }
  return spec;
}

Ticket PeerConnector::conclude_offer(const Job& job) {
  const Request& request = job.request();
  const SequenceId sequence = job.id();
  Holder& holder = exchange_->holder;
  Ticket ticket = *address();
  ticket.lease = request.offer->lease;
  if (job.offers(Handover::kPrompt)) {
    ticket.tokens = count_of(request.prompt) - 1;
    if (!job.prompt_done()) holder.withdraw(sequence, now_());
  } else if (scheduler_.contains(sequence)) {
    const SequencePages& pages = scheduler_.pages(sequence);
    ticket.tokens = pages.shared_tokens();
    holder.offer(sequence, *request.offer, TokenHashes::of(pages.chain(), ticket.tokens), now_());
    holder.attach(sequence, pages.share());
    holder.on_computed(sequence, ticket.tokens);
  }
  holder.seal(sequence, now_());
  return ticket;
}

void PeerConnector::withdraw_offer(const Job& job) {
  if (exchange_) exchange_->holder.withdraw(job.id(), now_());
}

void PeerConnector::on_admitted(const Job& job, const Admission& admission, bool loads_from_tiers) {
  if (!exchange_) return;
  last_progress_ = now_();
  const SequencePages& pages = scheduler_.pages(admission.id);
  if (!loads_from_tiers && !admission.load.empty()) {
    exchange_->fetcher.read(admission.id, admission.load, pages.load_destination());
  } else if (!loads_from_tiers && job.request().fetch) {
    exchange_->fetcher.cancel(admission.id, now_());
  }
  if (job.offers(Handover::kPrompt)) exchange_->holder.attach(admission.id, pages.share());
}

std::optional<LeaseStaging> PeerConnector::on_scheduled(SequenceId sequence, int end) {
  return exchange_->holder.on_scheduled(sequence, scheduler_.pages(sequence).share(), end);
}

bool PeerConnector::on_layer_computed(const Step& step, int layer) {
  if (!exchange_) return false;
  bool awaited = false;
  for (const StepEntry& entry : step.entries) {
    awaited |= exchange_->holder.on_layer_computed(entry.sequence, entry.chunk.end, layer);
  }
  return awaited;
}

void PeerConnector::on_computed(SequenceId sequence, int tokens) {
  if (exchange_) exchange_->holder.on_computed(sequence, tokens);
}

void PeerConnector::on_pages_taken(SequenceId sequence) {
  if (exchange_) exchange_->holder.detach(sequence);
}

void PeerConnector::forget(SequenceId sequence) {
  if (exchange_) exchange_->fetcher.cancel(sequence, now_());
}

void PeerConnector::on_foreign_arithmetic() {
  if (exchange_) exchange_->holder.on_foreign_arithmetic();
}

void PeerConnector::add_to(EngineStatus& status) const {
  if (!exchange_) return;
  status.leases = exchange_->holder.lease_count();
  status.drained = status.drained && !exchange_->holder.holds_prompts() && exchange_->fetcher.idle();
  if (const StagingPool* staging = exchange_->holder.staging()) {
    status.held_host_pages = staging->pages().held();
    status.host_usage = staging->pages().usage();
  }
}

// Whatever an unfinished load wrote goes with the pages, which were never published.
void PeerConnector::unschedule(SequenceId sequence) {
  if (!scheduler_.contains(sequence)) return;
  scheduler_.remove(sequence);
  exchange_->holder.detach(sequence);
}

void PeerConnector::handle(const FetchReady& event) {
  const Job* job = jobs_.of_sequence(event.sequence);
  if (job == nullptr) return;
  job->enter(RequestProgress::Stage::kQueue);
  if (event.tokens == 0) exchange_->fetcher.cancel(event.sequence, now_());
  scheduler_.add(spec_with_load(*job, event.tokens));
  if (event.tokens == 0) tiers_.search(event.sequence);
}

void PeerConnector::handle(const FetchRestarted& event) { unschedule(event.sequence); }

void PeerConnector::handle(const FetchFailed& event) {
  Job* job = jobs_.of_sequence(event.sequence);
  if (job == nullptr) return;
  observer_.count(EngineCounter::kFailedTransfers, 1);
  job->enter(RequestProgress::Stage::kQueue);
  // An earlier turn is only ever a saving, so its loss fails no request.
  if (options_.transfer->recompute_on_failure || job->request().fetch->handover == Handover::kConversation) {
    log_warning("{}; computing the prompt here", event.reason);
    unschedule(event.sequence);
    scheduler_.add(spec_with_load(*job, 0));
    tiers_.search(event.sequence);
  } else {
    log_error("{}; kv_load_failure_policy is fail", event.reason);
    listener_.on_job_failed(*job, Error(ErrorKind::kInternal, event.reason));
  }
}

void PeerConnector::handle(const FetchDone& event) {
  scheduler_.finish_load(event.sequence);
  if (const Job* job = jobs_.of_sequence(event.sequence)) job->enter(RequestProgress::Stage::kQueue);
  if (event.foreign_arithmetic) listener_.on_foreign_arithmetic();
}

void PeerConnector::handle(const FinishedTransfer& event) { observer_.on_transfer_finished(event); }

void PeerConnector::handle(const OfferUnwanted& event) {
  Job* job = jobs_.of_sequence(event.sequence);
  if (job != nullptr && !job->request().prompt_logprobs) listener_.on_offer_unwanted(*job);
}

void PeerConnector::handle(const LeaseExpired& event) {
  observer_.count(EngineCounter::kExpiredLeases, 1);
  log_warning("the KV of {} was not collected before its lease ended", event.lease);
}

void PeerConnector::handle(const ReleaseLost& /*event*/) { observer_.count(EngineCounter::kFailedNotifications, 1); }

}  // namespace estafet
