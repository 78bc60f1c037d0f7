#include "engine/core/core.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace estafet {
namespace {

constexpr int kMostTokensInASequence = 1 << 30;

void drop_what_cannot_apply(Request& request, const EngineOptions& options) {
  if (!options.speculation) request.speculates = false;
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

void add_adapter_names(const Jobs& jobs, EngineStatus& status) {
  for (const auto& [id, job] : jobs.all()) {
    if (!job.request().adapter) continue;
    const bool runs = job.has_run(job.lead().value_or(id));
    (runs ? status.running_adapters : status.waiting_adapters).insert(job.request().adapter->name);
  }
}

}  // namespace

Core::Core(const EngineOptions& options, const CacheLayout& layout, DiscardPages discard, MaskMaker& masks,
           EngineObserver& observer, TimeSource now, Endpoint endpoint)
    : options_(options),
      observer_(observer),
      now_(std::move(now)),
      pools_(layout, std::move(discard)),
      journal_(pools_, observer.block_event_sink()),
      scheduler_(options.scheduler(), pools_, [this] { return peers_.evict_conversation(); }),
      tiers_(scheduler_, jobs_, *this, now_),
      peers_(options_, std::move(endpoint), scheduler_, jobs_, tiers_, *this, observer, now_),
      planner_(options_, scheduler_, jobs_, peers_, masks),
      longest_sequence_(scheduler_.policy().longest_sequence(kMostTokensInASequence)) {}

RequestId Core::submit(Request request, OutputSink sink) {
  drop_what_cannot_apply(request, options_);
  check_room(request);
  unfinished_choices_ += request.choices;
  Job& job = jobs_.add(std::move(request), options_, std::move(sink), observer_, now_());
  const RequestId id = job.id();

  const bool fetching = job.request().fetch && peers_.start_fetch(job);
  if (!job.lead()) {
    start_followers(job);
  } else if (job.offers(Handover::kPrompt) && !peers_.offer_prompt(job)) {
    finish_choice(job, {.finish = FinishReason::kLength});
  } else if (!fetching) {
    scheduler_.add(job.spec(job.choice_of(*job.lead())));
    tiers_.search(*job.lead());
  }
  jobs_.forget_if_finished(job);
  return id;
}

void Core::stop_choice(RequestId id, int choice) {
  Job* found = jobs_.find(id);
  if (found == nullptr) return;
  Job& job = *found;
  if (choice < 0 || choice >= job.request().choices || job.finished(choice)) return;
  finish_choice(job, {.choice = choice, .finish = FinishReason::kStop});
  if (job.sequence_of(choice) == job.lead() && !job.prompt_done()) start_followers(job);
  jobs_.forget_if_finished(job);
}

void Core::abort(RequestId id) {
  if (Job* job = jobs_.find(id)) end_job(*job, std::nullopt);
}

void Core::fail_all(const std::string& reason) {
  failure_ = reason;
  while (Job* job = jobs_.oldest()) end_job(*job, Error(ErrorKind::kInternal, reason));
}

void Core::reset_prefix_cache() {
  journal_.on_cleared();
  pools_.unpublish_all();
}

bool Core::settle() {
  bool changed = peers_.settle();
  if (peers_.is_fetching() && scheduler_.waiting_count() > 0) {
    for (const Admission& admission : scheduler_.admit_loads()) {
      on_admitted(admission);
      changed = true;
    }
  }
  changed |= tiers_.settle();
  changed |= std::exchange(last_held_pages_, pools_.held()) != pools_.held();
  journal_.flush();
  return changed;
}

std::optional<Step> Core::take_step() {
  Schedule schedule = planner_.schedule();
  for (const SequenceId sequence : schedule.preempted) {
    observer_.count(EngineCounter::kPreemptions, 1);
    peers_.on_pages_taken(sequence);
    tiers_.search(sequence);
  }
  for (const Admission& admission : schedule.admitted) on_admitted(admission);
  if (schedule.chunks.empty()) return std::nullopt;
  return planner_.make_step(std::move(schedule.chunks), now_());
}

bool Core::is_wanted(const Step& step) const {
  return std::ranges::any_of(step.entries, [&](const StepEntry& entry) { return scheduler_.contains(entry.sequence); });
}

void Core::finish_step(const Step& step, std::vector<EntryResult> results, Duration duration) {
  ESTAFET_CHECK(!results.empty() || !is_wanted(step));
  planner_.retire(step, results, duration);
  StepShape shape;
  for (const StepEntry& entry : step.entries) shape.add_chunk(entry.chunk.begin, entry.chunk.end);
  if (!results.empty()) cost_meter_.observe(shape, to_seconds(duration));
  peers_.on_step_finished();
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
                      .kept = pools_.kept(),
                      .costs = cost_meter_.costs(),
                      .drained = jobs_.empty(),
                      .failure = failure_};
  if (options_.max_adapters > 0) add_adapter_names(jobs_, status);
  tiers_.add_to(status);
  peers_.add_to(status);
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
  Job& job = *jobs_.of_sequence(admission.id);
  job.on_admitted(admission);
  planner_.on_admitted(job, admission.id);
  peers_.on_admitted(job, admission, tiers_.start_load(admission));
}

void Core::finish_entry(const StepEntry& entry, EntryResult result) {
  Job& job = *jobs_.of_sequence(entry.sequence);
  const SequencePages& pages = scheduler_.pages(entry.sequence);
  const int choice = job.choice_of(entry.sequence);
  job.on_scored(entry.scored, std::move(result.scores));
  peers_.on_computed(entry.sequence, std::min(entry.chunk.end - entry.drafted, pages.computed()));
  journal_.on_computed(pages, entry.chunk.begin, job.request().adapter.get());
  tiers_.save(job, entry.sequence, /*last=*/false);
  if (pages.computed() < pages.chain().size()) return;

  const bool ends_prompt = entry.sequence == job.lead() && !job.prompt_done();
  if (ends_prompt) job.on_prompt_done();
  Output output{.choice = choice};
  for (Sample& sample : result.samples) {
    if (output.sample) job.report(std::exchange(output, {.choice = choice}), now_());
    job.on_token(choice, sample.token, now_());
    output.sample = std::move(sample);
  }
  output.finish = job.reason_to_finish(choice);
  if (output.finish == FinishReason::kNone) {
    planner_.go_on(entry.sequence, output.sample->token, job.usable_part(choice, result.draft.tokens));
    job.report(std::move(output), now_());
  } else {
    finish_choice(job, std::move(output));
  }
  if (ends_prompt) start_followers(job);
  jobs_.forget_if_finished(job);
}

void Core::finish_choice(Job& job, Output output) {
  if (output.choice == 0 && job.request().offer) output.ticket = peers_.conclude_offer(job);
  tiers_.save(job, job.sequence_of(output.choice), /*last=*/true);
  drop_sequence(job, job.sequence_of(output.choice));
  --unfinished_choices_;
  job.report(std::move(output), now_());
}

void Core::end_job(Job& job, std::optional<Error> error) {
  for (int choice = 0; choice < job.request().choices; ++choice) drop_sequence(job, job.sequence_of(choice));
  peers_.withdraw_offer(job);
  unfinished_choices_ -= job.unfinished();
  job.end(std::move(error), now_());
  jobs_.forget_if_finished(job);
}

void Core::drop_sequence(const Job& job, SequenceId sequence) {
  if (scheduler_.contains(sequence)) scheduler_.remove(sequence);
  planner_.forget(job, sequence);
  tiers_.forget(sequence);
  peers_.forget(sequence);
}

void Core::on_offer_unwanted(Job& job) {
  finish_choice(job, {.finish = FinishReason::kLength});
  jobs_.forget_if_finished(job);
}

void Core::on_foreign_arithmetic() {
  tiers_.on_foreign_arithmetic();
  peers_.on_foreign_arithmetic();
  observer_.count(EngineCounter::kForeignArithmeticTransfers, 1);
  if (!std::exchange(told_of_foreign_arithmetic_, true)) {
    log_warning(
        "using KV from another instruction set or kernel revision: answers are right to within rounding, "
        "but not bit for bit. Set strict_arithmetic to recompute it instead");
  }
}

}  // namespace estafet
