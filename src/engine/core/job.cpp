#include "engine/core/job.h"

#include <algorithm>
#include <utility>

#include "engine/steps/step_images.h"

namespace estafet {

Job::Job(RequestId id, Request request, const EngineOptions& options, OutputSink sink, EngineObserver& observer,
         Time now)
    : id_(id),
      request_(std::move(request)),
      sampling_(std::make_shared<SamplingParams>(request_.sampling)),
      prompt_(prompt_chain(request_)),
      prefix_caching_(options.prefix_caching),
      has_tiers_(options.tiers.has_value()),
      sink_(std::move(sink)),
      observer_(observer),
      arrival_(now),
      choices_(request_.choices),
      unfinished_(request_.choices) {
  request_.resumed_output.resize(choices_.size());
  for (int choice = 0; choice < request_.choices; ++choice) {
    const std::vector<TokenId>& resumed = request_.resumed_output[choice];
    choices_[choice].generated = count_of(resumed);
    if (!resumed.empty()) choices_[choice].last_token = resumed.back();
    if (!lead_ && reason_to_finish(choice) == FinishReason::kNone) lead_ = sequence_of(choice);
  }
  if (request_.prompt_logprobs) {
    if (!lead_) lead_ = id_;
    prompt_scores_.resize(request_.prompt.size() - 1);
  }
}

SequenceSpec Job::spec(int choice) const {
  SequenceSpec spec{.id = sequence_of(choice), .priority = request_.priority, .chain = prompt_};
  if (reason_to_finish(choice) == FinishReason::kNone) spec.chain.append(request_.resumed_output[choice]);
  if (request_.adapter) spec.adapter = request_.adapter->digest;
  // With prefix caching off a request still shares pages with itself: among its choices, and after a preemption.
  spec.use = {.prompt_length = prompt_.size(),
              .scope = scope(),
              .reads = !scores_prompt(spec.id),
              .snapshots = prefix_caching_ || has_tiers_ || request_.choices > 1};
  if (choice == 0 && request_.offer) spec.use.sharing = offers(Handover::kPrompt) ? Sharing::kPrompt : Sharing::kLatest;
  return spec;
}

MaskSource Job::first_mask_source(int choice) const {
  return {request_.constraints[choice], request_.resumed_output[choice]};
}

void Job::describe(StepEntry& entry, Time now) {
  const int index = choice_of(entry.sequence);
  const int prompt_length = prompt_.size();
  Choice& choice = choices_[index];
  if (entry.plan.afresh) entry.setup = {sampling_, prompt_length, index, prompt_.hash(0).low};
  entry.images = images_to_tell(request_.images, entry);
  entry.samples = entry.chunk.end >= prompt_length + choice.generated && reason_to_finish(index) == FinishReason::kNone;
  entry.masked = entry.samples && !request_.constraints.empty();
  if (scores_prompt(entry.sequence) && entry.chunk.begin < prompt_length) {
    entry.scored = {entry.chunk.begin, std::min(entry.chunk.end, prompt_length - 1)};
    entry.top_scores = *request_.prompt_logprobs;
  }
  if (!choice.first_step) {
    choice.first_step = now;
    enter(RequestProgress::Stage::kPrefill);
  }
  // A first token does not wait for the drafter.
  if (entry.samples && choice.first_token && request_.speculates) {
    entry.next_draft = {.tokens = std::max(tokens_left(index) - count_of(entry.pending) - 2, 0),
                        .scope = prompt_.hash(0).low ^ scope()};
  }
}

FinishReason Job::reason_to_finish(int choice) const {
  const Choice& state = choices_[choice];
  if (state.generated > 0 && std::ranges::count(request_.stop_tokens, state.last_token) > 0) return FinishReason::kStop;
  return state.generated >= request_.max_tokens ? FinishReason::kLength : FinishReason::kNone;
}

std::span<const TokenId> Job::usable_part(int choice, std::span<const TokenId> draft) const {
  draft = draft.first(std::clamp(tokens_left(choice) - 1, 0, count_of(draft)));
  return {draft.begin(), std::ranges::find_first_of(draft, request_.stop_tokens)};
}

// Only the first admission counts as a hit: what a preempted sequence finds in the cache is its own work.
void Job::on_admitted(const Admission& admission) {
  if (admission.id != lead_ || has_run(admission.id)) return;
  cached_ = std::min(admission.cached, count_of(request_.prompt));
  transferred_ = std::min(admission.load.size(), count_of(request_.prompt) - cached_);
  if (request_.progress) request_.progress->set_reuse({cached_, transferred_});
  if (transferred_ > 0) enter(RequestProgress::Stage::kTransfer);
}

void Job::on_scored(Range positions, std::vector<TokenScore> scores) {
  if (!scores.empty()) std::ranges::move(scores, prompt_scores_.begin() + positions.begin);
}

void Job::on_prompt_done() {
  prompt_done_ = true;
  const int prompt = count_of(request_.prompt);
  observer_.count(EngineCounter::kPromptTokensFromCache, cached_);
  observer_.count(EngineCounter::kPromptTokensTransferred, transferred_);
  observer_.count(EngineCounter::kPromptTokensComputed, prompt - cached_ - transferred_);
  observer_.count(EngineCounter::kPrefixCacheQueries, prompt);
  observer_.count(EngineCounter::kPrefixCacheHits, cached_);
  if (request_.fetch || has_tiers_) observer_.count(EngineCounter::kExternalCacheQueries, prompt - cached_);
  observer_.count(EngineCounter::kExternalCacheHits, transferred_);
}

void Job::on_draft_verified(int drafted, int accepted) {
  observer_.count(EngineCounter::kDrafts, 1);
  observer_.count(EngineCounter::kDraftTokens, drafted);
  observer_.count(EngineCounter::kAcceptedDraftTokens, accepted);
  for (int position = 0; position < accepted; ++position) observer_.on_draft_token_accepted(position);
}

void Job::on_token(int choice, TokenId token, Time now) {
  Choice& state = choices_[choice];
  if (state.first_token) {
    observer_.on_next_token(now - state.last_token_time);
  } else {
    state.first_token = now;
    enter(RequestProgress::Stage::kDecode);
    observer_.on_first_token(now - arrival_);
  }
  state.last_token_time = now;
  state.last_token = token;
  ++state.generated;
  observer_.count(EngineCounter::kGenerationTokens, 1);
}

void Job::report(Output output, Time now) {
  output.cached_tokens = cached_ + transferred_;
  if (prompt_done_) output.prompt_scores = std::exchange(prompt_scores_, {});
  if (output.finish != FinishReason::kNone) finish(choices_[output.choice], output.finish, now);
  sink_(std::move(output));
}

void Job::end(std::optional<Error> error, Time now) {
  for (Choice& choice : choices_) {
    if (!choice.finished) finish(choice, error ? FinishReason::kError : FinishReason::kAbort, now);
  }
  if (error) sink_({.finish = FinishReason::kError, .error = std::move(error)});
}

void Job::finish(Choice& choice, FinishReason reason, Time now) {
  choice.finished = true;
  --unfinished_;
  const Time first_step = choice.first_step.value_or(now);
  const Time first_token = choice.first_token.value_or(now);
  observer_.on_choice_finished({.reason = reason,
                                .prompt_tokens = count_of(request_.prompt),
                                .generated_tokens = choice.generated,
                                .max_tokens = request_.max_tokens,
                                .queued = first_step - arrival_,
                                .prefill = first_token - first_step,
                                .decode = now - first_token,
                                .total = now - arrival_});
}

Job& Jobs::add(Request request, const EngineOptions& options, OutputSink sink, EngineObserver& observer, Time now) {
  const RequestId id = std::exchange(next_id_, next_id_ + request.choices);
  return jobs_.emplace(id, Job(id, std::move(request), options, std::move(sink), observer, now)).first->second;
}

void Jobs::forget_if_finished(const Job& job) {
  if (job.unfinished() == 0) jobs_.erase(job.id());
}

Job* Jobs::find(RequestId id) {
  const auto found = jobs_.find(id);
  return found != jobs_.end() ? &found->second : nullptr;
}

Job* Jobs::of_sequence(SequenceId sequence) {
  const auto after = jobs_.upper_bound(sequence);
  if (after == jobs_.begin()) return nullptr;
  Job& job = std::prev(after)->second;
  return sequence < job.sequence_of(job.request().choices) ? &job : nullptr;
}

}  // namespace estafet
