#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {
namespace {

PageCounts sum_of(PageCounts pages, const PageCounts& more) {
  std::ranges::transform(pages, more, pages.begin(), std::plus());
  return pages;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, PagePools& pools, std::function<bool()> reclaim)
    : options_(options),
      pools_(pools),
      policy_(pools.layout(), options.match_unit, options.lookahead()),
      reclaim_(std::move(reclaim)) {}

void Scheduler::add(SequenceSpec spec) {
  ESTAFET_CHECK(spec.loadable.tokens < spec.chain.size());
  ESTAFET_CHECK(priorities_.emplace(spec.id, spec.priority).second);
  sequences_.emplace(std::pair(spec.priority, spec.id),
                     Sequence{.id = spec.id,
                              .loadable = spec.loadable,
                              .pages = SequencePages(pools_, policy_, std::move(spec.chain), spec.use),
                              .adapter = std::move(spec.adapter)});
  latest_id_ = std::max(latest_id_, spec.id);
}

void Scheduler::remove(SequenceId id) {
  Sequence& sequence = at(id);
  if (sequence.in_flight()) {
    in_flight_.back().orphaned.push_back(std::move(sequence.pages));
  } else {
    sequence.pages.release();
  }
  if (sequence.stage != Stage::kWaiting) end_admission(sequence);
  sequences_.erase({priorities_.at(id), id});
  priorities_.erase(id);
}

void Scheduler::append(SequenceId id, TokenId token) {
  SequencePages& pages = at(id).pages;
  ESTAFET_CHECK(pages.computed() == pages.chain().size());
  pages.append(token);
}

void Scheduler::accept(SequenceId id, std::span<const TokenId> tokens) {
  Sequence& sequence = at(id);
  for (const TokenId token : tokens) sequence.pages.append(token);
  sequence.correction = count_of(tokens);
  sequence.scheduled += sequence.correction;
}

void Scheduler::expect(SequenceId id, TokenId placeholder) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.in_flight() && sequence.scheduled == sequence.pages.chain().size());
  sequence.pages.expect_token();
  sequence.placeholder = placeholder;
}

void Scheduler::take_back_last_token(SequenceId id) {
  Sequence& sequence = at(id);
  sequence.correction = -1;
  --sequence.scheduled;
}

void Scheduler::finish_load(SequenceId id) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.stage == Stage::kLoading);
  sequence.stage = Stage::kRunning;
  sequence.scheduled = std::exchange(sequence.loadable, {}).tokens;
  sequence.pages.retire(sequence.scheduled);
}

void Scheduler::hold(SequenceId id) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.stage != Stage::kRunning);
  if (sequence.stage == Stage::kLoading) preempt(sequence);
  sequence.loadable = {};
  sequence.held = true;
}

void Scheduler::resume(SequenceId id, Loadable loadable) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.held && loadable.tokens < sequence.pages.chain().size());
  sequence.held = false;
  sequence.loadable = loadable;
}

Schedule Scheduler::next(const DraftWish& wish, const MaySample& may_sample) {
  Schedule schedule;
  // No sequence in flight can be preempted, so the step that would have to waits for the one before it.
  if (options_.overlap && !in_flight_.empty() && !streams_have_room()) return schedule;
  int budget = options_.max_batched_tokens;
  const bool all_grew = schedule_streams(budget, may_sample, schedule);
  const int streams = count_of(schedule.chunks);
  schedule_prompts(budget, all_grew && schedule.preempted.empty(), may_sample, schedule);
  if (schedule.chunks.empty()) return schedule;

  // Only now, so that drafts and snapshots take no page that a sequence needs.
  StepInFlight& step = in_flight_.emplace_back();
  step.chunks.reserve(schedule.chunks.size());
  for (int index = 0; Chunk& chunk : schedule.chunks) {
    step.chunks.emplace_back(chunk.id, chunk.tokens);
    const bool is_stream = index++ < streams;
    if (wish && is_stream) budget -= add_draft(chunk, std::min(wish(chunk.id, streams), budget));
    Sequence& sequence = at(chunk.id);
    chunk.plan = sequence.pages.plan(chunk.tokens, is_stream ? options_.rows_ahead : 0);
    chunk.adapter_slot = sequence.adapter_slot;
    chunk.loads_adapter = chunk.adapter_slot && adapter_slots_.start_using(*chunk.adapter_slot);
  }
  return schedule;
}

bool Scheduler::streams_have_room() const {
  PageCounts pages(pools_.layout().pools.size());
  for (const auto& [key, sequence] : sequences_) {
    const bool is_stream = sequence.stage == Stage::kRunning && sequence.unscheduled() == 1;
    if (is_stream && sequence.pages.covered() == sequence.scheduled) {
      pages = sum_of(std::move(pages), sequence.pages.shortfall());
    }
  }
  return pools_.has_room(std::move(pages));
}

// Sequences that lack one token go first, so streams keep their pace while prompts arrive. False if one found no page.
bool Scheduler::schedule_streams(int& budget, const MaySample& may_sample, Schedule& schedule) {
  const int most = ceil_div(admitted_, options_.steps_at_once);
  Pacer::Allowance unlimited;
  bool all_grew = true;
  for (auto& [key, sequence] : sequences_) {
    if (budget == 0 || count_of(schedule.chunks) == most) break;
    if (sequence.stage != Stage::kRunning || sequence.unscheduled() != 1 || !may_sample(sequence.id)) continue;
    if (grow(sequence, schedule.preempted)) {
      budget -= schedule_chunk(sequence, budget, unlimited, schedule.chunks);
    } else {
      all_grew = false;
    }
  }
  return all_grew;
}

// Nothing overtakes a sequence that does not fit, or a long prompt could wait for ever. One that only waits for its
// adapter's turn holds up no other.
void Scheduler::schedule_prompts(int& budget, bool admitting, const MaySample& may_sample, Schedule& schedule) {
  Pacer::Allowance allowance = schedule.chunks.empty() ? Pacer::Allowance() : pacer_.allowance_beside_streams();
  bool contested = false;
  for (auto& [key, sequence] : sequences_) {
    if (budget == 0) break;
    if (sequence.stage == Stage::kRunning && sequence.unscheduled() <= 1) continue;
    if (sequence.stage == Stage::kWaiting && !sequence.held && admitting && !waits_for_adapter(sequence, contested)) {
      admitting = admitted_ < options_.max_sequences &&
                  admit(sequence, PageCounts(pools_.layout().pools.size()), schedule.admitted);
    }
    if (sequence.stage != Stage::kRunning) continue;
    const int ready = sequence.unscheduled() - (may_sample(sequence.id) ? 0 : 1);
    budget -= schedule_chunk(sequence, std::min(budget, ready), allowance, schedule.chunks);
    // A prompt that was cut short keeps later ones from taking pages that they could not use yet.
    if (sequence.unscheduled() > 0 && options_.max_chunk_tokens == 0) admitting = false;
  }
}

int Scheduler::add_draft(Chunk& chunk, int wanted) {
  const SequencePages& pages = at(chunk.id).pages;
  if (options_.max_chunk_tokens > 0) wanted = std::min(wanted, options_.max_chunk_tokens - 1);
  chunk.drafted = pages.computed() == chunk.tokens.begin ? pages.room_for_draft(wanted) : 0;
  chunk.tokens.end += chunk.drafted;
  return chunk.drafted;
}

std::vector<Admission> Scheduler::admit_loads() {
  std::vector<Admission> admitted;
  // What the more urgent sequences are about to need stays theirs.
  PageCounts reserved_pages(pools_.layout().pools.size());
  int reserved_slots = 0;
  bool contested = false;
  for (auto& [key, sequence] : sequences_) {
    if (admitted_ + reserved_slots >= options_.max_sequences) break;
    const bool waiting = sequence.stage == Stage::kWaiting;
    if (waiting && !sequence.held && waits_for_adapter(sequence, contested)) continue;
    if (waiting && sequence.loadable.tokens > 0) {
      if (!admit(sequence, reserved_pages, admitted)) break;
    } else {
      reserved_pages = sum_of(std::move(reserved_pages), sequence.pages.shortfall());
      reserved_slots += waiting ? 1 : 0;
      contested |= waiting && !sequence.held && !sequence.adapter.empty() && !adapter_slots_.in_use(sequence.adapter);
    }
  }
  return admitted;
}

void Scheduler::retire_step(std::optional<double> seconds) {
  ESTAFET_CHECK(!in_flight_.empty());
  std::vector<Range> ranges;
  for (const auto& [id, tokens] : in_flight_.front().chunks) {
    ranges.push_back(tokens);
    if (!contains(id)) continue;
    Sequence& sequence = at(id);
    sequence.pages.retire(tokens.end + std::exchange(sequence.correction, 0));
  }
  if (seconds) pacer_.observe(ranges, *seconds);
  in_flight_.pop_front();
}

bool Scheduler::would_load(SequenceSpec spec) const {
  return !SequencePages(pools_, policy_, std::move(spec.chain), spec.use).find_start(spec.loadable).load.empty();
}

bool Scheduler::make_room(const PageCounts& pages) {
  while (!pools_.has_room(pages)) {
    if (!reclaim_()) return false;
  }
  return true;
}

// `contested` is carried from the more urgent sequences to the less urgent.
bool Scheduler::waits_for_adapter(const Sequence& sequence, bool& contested) const {
  if (sequence.adapter.empty() || adapter_slots_.find(sequence.adapter, sequence.id, contested)) return false;
  contested = true;
  return true;
}

bool Scheduler::admit(Sequence& sequence, const PageCounts& reserved, std::vector<Admission>& admitted) {
  const std::optional<Start> start = sequence.pages.admit(
      sequence.loadable, [&](const PageCounts& pages) { return make_room(sum_of(pages, reserved)); });
  if (!start) return false;
  sequence.scheduled = start->cached;
  sequence.loadable.tokens = start->load.end;
  sequence.stage = start->load.empty() ? Stage::kRunning : Stage::kLoading;
  ++admitted_;
  if (!sequence.adapter.empty()) {
    sequence.adapter_slot = adapter_slots_.find(sequence.adapter, sequence.id, /*contested=*/false);
    adapter_slots_.take(sequence.adapter_slot.value(), sequence.adapter, latest_id_);
  }
  admitted.push_back({.id = sequence.id, .cached = start->cached, .load = start->load});
  return true;
}

// With no one left to preempt, the sequence keeps its pages and sits this step out.
bool Scheduler::grow(Sequence& sequence, std::vector<SequenceId>& preempted) {
  if (sequence.pages.covered() > sequence.scheduled) return true;
  while (!make_room(sequence.pages.shortfall())) {
    Sequence* victim = find_victim(sequence);
    if (victim == nullptr) return false;
    preempt(*victim);
    preempted.push_back(victim->id);
  }
  sequence.pages.grow();
  return true;
}

Scheduler::Sequence* Scheduler::find_victim(const Sequence& claimant) {
  for (auto entry = sequences_.rbegin(); &entry->second != &claimant; ++entry) {
    Sequence& sequence = entry->second;
    if (sequence.stage == Stage::kRunning && !sequence.in_flight()) return &sequence;
  }
  return nullptr;
}

void Scheduler::preempt(Sequence& sequence) {
  sequence.pages.release();
  sequence.scheduled = 0;
  sequence.stage = Stage::kWaiting;
  end_admission(sequence);
}

void Scheduler::end_admission(Sequence& sequence) {
  --admitted_;
  if (const std::optional<int> slot = std::exchange(sequence.adapter_slot, std::nullopt)) adapter_slots_.release(*slot);
}

int Scheduler::schedule_chunk(Sequence& sequence, int most, Pacer::Allowance& allowance,
                              std::vector<Chunk>& chunks) const {
  int count = std::min(sequence.pages.covered() - sequence.scheduled, most);
  if (options_.max_chunk_tokens > 0) count = std::min(count, options_.max_chunk_tokens);
  count = allowance.take({sequence.scheduled, sequence.scheduled + count});
  count = sequence.pages.chain().end_of_chunk(sequence.scheduled, sequence.scheduled + count) - sequence.scheduled;
  if (count == 0 || sequence.scheduled + count > sequence.pages.covered()) return 0;
  chunks.push_back({.id = sequence.id, .tokens = {sequence.scheduled, sequence.scheduled + count}});
  sequence.scheduled += count;
  if (sequence.scheduled > sequence.pages.chain().size()) chunks.back().placeholder = sequence.placeholder;
  return std::min(count, most);
}

}  // namespace estafet
