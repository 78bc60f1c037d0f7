#include <utility>

#include "base/log.h"
#include "engine/core/core.h"

namespace estafet {
namespace {

// State cannot be rewound, so for every model the instance that goes on runs the last prompt token itself.
TokenHashes handed_over_tokens(const Job& job) { return TokenHashes::of(job.prompt(), job.prompt().size() - 1); }

}  // namespace

bool Core::settle_transfers() {
  std::vector<TransferEvent>& events = exchange_->outbox.events;
  bool changed = !events.empty();
  while (!events.empty()) {
    for (const TransferEvent& event : std::exchange(events, {})) {
      std::visit([this](const auto& body) { handle(body); }, event);
    }
  }
  if (!exchange_->fetcher.idle() && scheduler_.waiting_count() > 0) {
    for (const Admission& admission : scheduler_.admit_loads()) {
      on_admitted(admission);
      changed = true;
    }
  }
  return changed;
}

void Core::tick() {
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

std::optional<Ticket> Core::address() const {
  if (!options_.transfer) return std::nullopt;
  return Ticket{
      .holder = endpoint_, .engine_id = options_.transfer->engine_id, .incarnation = options_.transfer->incarnation};
}

// False if there is no point in running the prompt.
bool Core::offer_prompt(const Job& job) {
  const Request& request = job.request();
  return exchange_->holder.offer(job.id(), *request.offer, handed_over_tokens(job), now_()) || request.prompt_logprobs;
}

// False if the peer has nothing that the request could use. Scoring a prompt needs its logits, not its KV.
bool Core::start_fetch(const Job& job) {
  const Request& request = job.request();
  if (!job.lead() || request.prompt_logprobs ||
      !scheduler_.would_load(spec_with_load(job, count_of(request.prompt) - 1))) {
    exchange_->fetcher.release(*request.fetch, now_());
    return false;
  }
  exchange_->fetcher.start(*job.lead(), *request.fetch, handed_over_tokens(job), now_());
  return true;
}

SequenceSpec Core::spec_with_load(const Job& job, int loadable) const {
  SequenceSpec spec = job.spec(job.choice_of(*job.lead()));
  spec.loadable.tokens = loadable;
  if (job.request().fetch->handover == Handover::kConversation) {
    spec.loadable.minimum = options_.transfer->conversation_threshold;
  }
  return spec;
}

// As choice 0 finishes, while it still has its pages.
Ticket Core::conclude_offer(const Job& job) {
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

// Whatever an unfinished load wrote goes with the pages, which were never published.
void Core::unschedule(SequenceId sequence) {
  if (!scheduler_.contains(sequence)) return;
  scheduler_.remove(sequence);
  exchange_->holder.detach(sequence);
}

void Core::handle(const FetchReady& event) {
  const Job* job = find_job(event.sequence);
  if (job == nullptr) return;
  if (event.tokens == 0) exchange_->fetcher.cancel(event.sequence, now_());
  scheduler_.add(spec_with_load(*job, event.tokens));
  if (event.tokens == 0) search_tiers(event.sequence);
}

void Core::handle(const FetchRestarted& event) { unschedule(event.sequence); }

void Core::handle(const FetchFailed& event) {
  Job* job = find_job(event.sequence);
  if (job == nullptr) return;
  observer_.count(EngineCounter::kFailedTransfers, 1);
  // An earlier turn is only ever a saving, so its loss fails no request.
  if (options_.transfer->recompute_on_failure || job->request().fetch->handover == Handover::kConversation) {
    log_warning("{}; computing the prompt here", event.reason);
    unschedule(event.sequence);
    scheduler_.add(spec_with_load(*job, 0));
    search_tiers(event.sequence);
  } else {
    log_error("{}; kv_load_failure_policy is fail", event.reason);
    end_job(*job, Error(ErrorKind::kInternal, event.reason));
  }
}

void Core::handle(const FetchDone& event) {
  scheduler_.finish_load(event.sequence);
  if (event.foreign_arithmetic) on_foreign_arithmetic();
}

void Core::on_foreign_arithmetic() {
  if (tiers_) tiers_->saver.on_foreign_arithmetic();
  if (exchange_) exchange_->holder.on_foreign_arithmetic();
  observer_.count(EngineCounter::kForeignArithmeticTransfers, 1);
  if (!std::exchange(told_of_foreign_arithmetic_, true)) {
    log_warning(
        "using KV from another instruction set or kernel revision: answers are right to within rounding, "
        "but not bit for bit. Set strict_arithmetic to recompute it instead");
  }
}

void Core::handle(const FinishedTransfer& event) { observer_.on_transfer_finished(event); }

void Core::handle(const OfferUnwanted& event) {
  Job* job = find_job(event.sequence);
  if (job == nullptr || job->request().prompt_logprobs) return;
  finish_choice(*job, {.finish = FinishReason::kLength});
  forget_if_finished(*job);
}

void Core::handle(const LeaseExpired& event) {
  observer_.count(EngineCounter::kExpiredLeases, 1);
  log_warning("the KV of {} was not collected before its lease ended", event.lease);
}

void Core::handle(const ReleaseLost& /*event*/) { observer_.count(EngineCounter::kFailedNotifications, 1); }

}  // namespace estafet
