#include "engine/core/step_planner.h"

#include <algorithm>
#include <utility>

#include "backend/batch.h"

namespace estafet {
namespace {

// A step waits for a draft's masks for at most its own duration divided by this.
constexpr int kStepsPerMaskWait = 8;

}  // namespace

StepPlanner::StepPlanner(const EngineOptions& options, Scheduler& scheduler, Jobs& jobs, PeerConnector& peers,
                         MaskMaker& masks)
    : options_(options),
      scheduler_(scheduler),
      jobs_(jobs),
      peers_(peers),
      speculator_(options.speculation ? options.speculation->draft_length : std::nullopt),
      masks_(masks),
      has_state_(scheduler.policy().layout().pool_of(Retention::kState).has_value()),
      time_for_masks_(has_state_ ? kMaskGrace : Duration{}) {}

Schedule StepPlanner::schedule() {
  if (options_.overlap && !in_flight_.empty()) {
    ESTAFET_CHECK(in_flight_.size() == 1);
    // Drafts follow from the results. A step without their sequences would only read the weights once more.
    if (in_flight_.front().has_drafts) return {};
    expect_tokens(in_flight_.front());
  }
  return scheduler_.next([this](SequenceId id, int streams) { return speculator_.length_to_verify(id, streams); },
                         [this](SequenceId id) { return may_sample(id); });
}

// If the token turns out to be a stop token, the row that ran it is thrown away.
void StepPlanner::expect_tokens(const StepInFlight& step) {
  for (const auto& [sequence, row] : step.samples) {
    if (!scheduler_.contains(sequence) || std::ranges::count(step.late, sequence) > 0) continue;
    const Job& job = *jobs_.of_sequence(sequence);
    if (job.tokens_left(job.choice_of(sequence)) > 1) scheduler_.expect(sequence, placeholder_for(row));
  }
}

// A token may run ahead of its mask only if it can run again. A state cannot be rewound, and for a prompt on offer the
// second run would write into the tile that a peer is reading.
bool StepPlanner::may_sample(SequenceId sequence) const {
  const Job& job = *jobs_.of_sequence(sequence);
  if (job.request().constraints.empty() || masks_.is_ready(sequence)) return true;
  return !has_state_ && !job.offers(Handover::kPrompt) && masks_.is_likely_in_time(sequence);
}

Step StepPlanner::make_step(std::vector<Chunk> chunks, Time now) {
  Step step{.ended = std::exchange(ended_, {}), .reports_layers = !options_.trace_file.empty()};
  StepInFlight& record = in_flight_.emplace_back();
  step.entries.reserve(chunks.size());
  int rows = 0;
  for (auto& [id, tokens, plan, drafted, placeholder, adapter_slot, loads_adapter] : chunks) {
    StepEntry& entry = step.entries.emplace_back(
        StepEntry{.sequence = id, .chunk = tokens, .plan = std::move(plan), .drafted = drafted});
    if (placeholder) entry.pending = {*placeholder};
    Job& job = *jobs_.of_sequence(id);
    job.describe(entry, now);
    entry.adapter_slot = adapter_slot;
    if (loads_adapter) step.adapter_loads.push_back({adapter_slot.value(), job.request().adapter});
    rows += entry.output_rows();
    if (options_.overlap && entry.samples) record.samples.emplace_back(id, rows - 1);
    if (!job.offers(Handover::kPrompt)) continue;
    if (std::optional<LeaseStaging> staged = peers_.on_scheduled(id, tokens.end)) {
      step.staging.push_back(std::move(staged->staging));
      record.staging_pins.push_back(std::move(staged->pages));
    } else if (tokens.end == job.prompt().size()) {
      step.reports_layers = true;
    }
  }
  if (options_.speculation) speculator_.complete(step);
  record.has_drafts = std::ranges::any_of(
      step.entries, [](const StepEntry& entry) { return entry.drafted + entry.next_draft.tokens > 0; });
  return step;
}

StepMasks StepPlanner::take_masks(const Step& step) {
  StepMasks masks;
  for (const StepEntry& entry : step.entries) {
    if (!entry.masked) continue;
    std::vector<TokenMask> own = masks_.take(entry.sequence);
    if (own.empty()) in_flight_.back().late.push_back(entry.sequence);
    ESTAFET_CHECK(entry.drafted == 0 || entry.drafted < count_of(own) || !scheduler_.contains(entry.sequence));
    own.resize(entry.sampled_rows());
    std::ranges::move(own, std::back_inserter(masks));
  }
  return masks;
}

void StepPlanner::retire(const Step& step, std::span<const EntryResult> results, Duration duration) {
  if (options_.speculation && !results.empty()) {
    speculator_.observe(step, results, duration);
    time_for_masks_ = has_state_ ? kMaskGrace : Duration{};
    if (speculator_.drafts_pay()) time_for_masks_ = std::max(kMaskGrace, duration / kStepsPerMaskWait);
  }
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    if (entry.drafted == 0 || !scheduler_.contains(entry.sequence)) continue;
    const int accepted = count_of(results[index].samples) - 1;
    scheduler_.accept(entry.sequence, std::span(entry.pending).first(accepted));
    if (entry.masked) masks_.on_accepted(entry.sequence, std::span(entry.pending).first(accepted));
    jobs_.of_sequence(entry.sequence)->on_draft_verified(entry.drafted, accepted);
  }
  for (const SequenceId sequence : in_flight_.front().late) {
    if (scheduler_.contains(sequence)) scheduler_.take_back_last_token(sequence);
  }
  scheduler_.retire_step(results.empty() ? std::nullopt : std::optional(to_seconds(duration)));
  in_flight_.pop_front();
}

void StepPlanner::go_on(SequenceId sequence, TokenId token, std::span<const TokenId> draft) {
  scheduler_.append(sequence, token);
  if (!masks_.is_open(sequence)) return speculator_.keep(sequence, draft);
  const Job& job = *jobs_.of_sequence(sequence);
  const int longest = job.request().speculates ? speculator_.length_to_mask() : 0;
  speculator_.withhold(sequence);
  masks_.on_token(sequence, token, draft, std::min(longest, job.tokens_left(job.choice_of(sequence)) - 1),
                  std::max(time_for_masks_, kMaskGrace));
}

void StepPlanner::on_masks(SequenceId sequence, MadeMasks made) {
  if (!masks_.is_open(sequence)) return;
  const Job& job = *jobs_.of_sequence(sequence);
  speculator_.keep(sequence, job.usable_part(job.choice_of(sequence), made.draft), made.foreseen);
  masks_.deliver(sequence, std::move(made.masks));
}

void StepPlanner::on_admitted(const Job& job, SequenceId sequence) {
  if (job.request().constraints.empty()) return;
  masks_.open(sequence, job.first_mask_source(job.choice_of(sequence)), job.mask_pace());
}

void StepPlanner::forget(const Job& job, SequenceId sequence) {
  speculator_.forget(sequence);
  masks_.forget(sequence);
  if (job.has_run(sequence)) ended_.push_back(sequence);
}

}  // namespace estafet
