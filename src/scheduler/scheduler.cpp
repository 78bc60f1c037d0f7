#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {

Scheduler::Scheduler(const SchedulerOptions& options, PagePool& pool, std::function<bool()> reclaim)
    : options_(options), pool_(pool), reclaim_(std::move(reclaim)) {}

void Scheduler::add(SequenceSpec spec) {
  ESTAFET_CHECK(spec.loadable < count_of(spec.tokens));
  ESTAFET_CHECK(priorities_.emplace(spec.id, spec.priority).second);
  const std::pair key(spec.priority, spec.id);
  sequences_.emplace(key, Sequence{.spec = std::move(spec), .pages = HeldPages(pool_)});
}

void Scheduler::remove(SequenceId id) {
  Sequence& sequence = at(id);
  if (sequence.scheduled > sequence.computed) in_flight_.back().orphaned.push_back(std::move(sequence.pages));
  if (sequence.stage != Stage::kWaiting) --admitted_;
  sequences_.erase({priorities_.at(id), id});
  priorities_.erase(id);
}

void Scheduler::append(SequenceId id, TokenId token) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.computed == count_of(sequence.spec.tokens));
  sequence.spec.tokens.push_back(token);
}

void Scheduler::finish_load(SequenceId id) {
  Sequence& sequence = at(id);
  ESTAFET_CHECK(sequence.stage == Stage::kLoading);
  sequence.stage = Stage::kRunning;
  sequence.scheduled = std::exchange(sequence.spec.loadable, 0);
  mark_computed(sequence, sequence.scheduled);
}

Schedule Scheduler::next() {
  Schedule schedule;
  int budget = options_.max_batched_tokens;
  bool admitting = true;
  Pacer::Allowance allowance;

  // Sequences that lack one token go first, so streams keep their pace while prompts arrive.
  for (auto& [key, sequence] : sequences_) {
    if (budget == 0) break;
    if (sequence.stage != Stage::kRunning || sequence.unscheduled() != 1) continue;
    if (grow(sequence, schedule.preempted)) {
      budget -= schedule_chunk(sequence, budget, allowance, schedule.chunks);
    } else {
      admitting = false;
    }
  }
  admitting = admitting && schedule.preempted.empty();
  if (!schedule.chunks.empty()) allowance = pacer_.allowance_beside_streams();

  // Nothing overtakes a sequence that does not fit, or a long prompt could wait for ever.
  for (auto& [key, sequence] : sequences_) {
    if (budget == 0) break;
    if (sequence.stage == Stage::kWaiting && admitting) {
      admitting = admitted_ < options_.max_sequences && admit(sequence, 0, schedule.admitted);
    }
    const bool has_pages = sequence.pages.size() == pages_for(count_of(sequence.spec.tokens));
    if (sequence.stage == Stage::kRunning && has_pages) {
      const int wanted = sequence.unscheduled();
      const int count = schedule_chunk(sequence, budget, allowance, schedule.chunks);
      // A prompt that was cut short keeps later ones from taking pages that they could not use yet.
      if (count < wanted && options_.max_chunk_tokens == 0) admitting = false;
      budget -= count;
    }
  }

  if (!schedule.chunks.empty()) in_flight_.push_back({.chunks = schedule.chunks});
  return schedule;
}

std::vector<Admission> Scheduler::admit_loads() {
  std::vector<Admission> admitted;
  // What the more urgent sequences are about to need stays theirs.
  int reserved_pages = 0;
  int reserved_slots = 0;
  for (auto& [key, sequence] : sequences_) {
    if (admitted_ + reserved_slots >= options_.max_sequences) break;
    const bool waiting = sequence.stage == Stage::kWaiting;
    if (waiting && sequence.spec.loadable > 0) {
      if (!admit(sequence, reserved_pages, admitted)) break;
    } else {
      reserved_pages += pages_for(count_of(sequence.spec.tokens)) - sequence.pages.size();
      reserved_slots += waiting ? 1 : 0;
    }
  }
  return admitted;
}

void Scheduler::retire_step(std::optional<double> seconds) {
  ESTAFET_CHECK(!in_flight_.empty());
  std::vector<Range> ranges;
  for (const Chunk& chunk : in_flight_.front().chunks) {
    ranges.push_back(chunk.tokens);
    if (contains(chunk.id)) mark_computed(at(chunk.id), chunk.tokens.end);
  }
  if (seconds) pacer_.observe(ranges, *seconds);
  in_flight_.pop_front();
}

bool Scheduler::would_load(SequenceSpec spec) const {
  Sequence sequence{.spec = std::move(spec), .pages = HeldPages(pool_)};
  return !worth_loading(sequence.spec, count_of(cached_pages(sequence)) * options_.block_size).empty();
}

SharedPages Scheduler::share_pages(SequenceId id, int tokens) const {
  return std::make_shared<HeldPages>(pool_, std::span(pages(id)).first(pages_for(tokens)));
}

const PrefixHash& Scheduler::page_hash(Sequence& sequence, int index) const {
  std::vector<PrefixHash>& hashes = sequence.page_hashes;
  while (count_of(hashes) <= index) {
    const auto page = std::span(sequence.spec.tokens).subspan(hashes.size() * options_.block_size, options_.block_size);
    hashes.push_back(extend_hash(hashes.empty() ? sequence.spec.root : hashes.back(), page));
  }
  return hashes[index];
}

// The last token always runs, for its logits.
PageTable Scheduler::cached_pages(Sequence& sequence) const {
  PageTable hits;
  const int limit = sequence.spec.reads_cache ? (count_of(sequence.spec.tokens) - 1) / options_.block_size : 0;
  while (count_of(hits) < limit) {
    const std::optional<PageId> page = pool_.find(page_hash(sequence, count_of(hits)));
    if (!page) break;
    hits.push_back(*page);
  }
  return hits;
}

// A prompt that is cached as far as whole pages allow loads nothing.
Range Scheduler::worth_loading(const SequenceSpec& spec, int cached) const {
  const int minimum = std::max(spec.min_load, cached > 0 ? options_.block_size : 1);
  return spec.loadable - cached >= minimum ? Range{cached, spec.loadable} : Range{};
}

bool Scheduler::make_available(int pages) {
  while (pool_.available() < pages) {
    if (!reclaim_()) return false;
  }
  return true;
}

// A sequence gets all its pages at once. Prompts that grew chunk by chunk would preempt one another.
bool Scheduler::admit(Sequence& sequence, int reserved_pages, std::vector<Admission>& admitted) {
  HeldPages pages(pool_, cached_pages(sequence));
  const int hits = pages.size();
  const int needed = pages_for(count_of(sequence.spec.tokens));
  if (!make_available(needed - hits + reserved_pages)) return false;
  pages.grow_to(needed);

  const int cached = hits * options_.block_size;
  const Range load = worth_loading(sequence.spec, cached);
  sequence.pages = std::move(pages);
  sequence.scheduled = sequence.computed = cached;
  sequence.published_pages = hits;
  sequence.spec.loadable = load.end;
  sequence.stage = load.empty() ? Stage::kRunning : Stage::kLoading;
  ++admitted_;
  admitted.push_back({.id = sequence.spec.id, .cached = cached, .load = load});
  return true;
}

// With no one left to preempt, the sequence keeps its pages and sits this step out.
bool Scheduler::grow(Sequence& sequence, std::vector<SequenceId>& preempted) {
  const int needed = pages_for(count_of(sequence.spec.tokens));
  while (!make_available(needed - sequence.pages.size())) {
    Sequence* victim = find_victim(sequence);
    if (victim == nullptr) return false;
    preempt(*victim);
    preempted.push_back(victim->spec.id);
  }
  sequence.pages.grow_to(needed);
  return true;
}

Scheduler::Sequence* Scheduler::find_victim(const Sequence& claimant) {
  for (auto entry = sequences_.rbegin(); &entry->second != &claimant; ++entry) {
    Sequence& sequence = entry->second;
    if (sequence.stage == Stage::kRunning && sequence.scheduled == sequence.computed) return &sequence;
  }
  return nullptr;
}

void Scheduler::preempt(Sequence& sequence) {
  sequence.pages.clear();
  sequence.scheduled = sequence.computed = 0;
  sequence.stage = Stage::kWaiting;
  --admitted_;
}

int Scheduler::schedule_chunk(Sequence& sequence, int budget, Pacer::Allowance& allowance,
                              std::vector<Chunk>& chunks) const {
  int count = std::min(sequence.unscheduled(), budget);
  if (options_.max_chunk_tokens > 0) count = std::min(count, options_.max_chunk_tokens);
  count = allowance.take({sequence.scheduled, sequence.scheduled + count});
  if (count == 0) return 0;
  chunks.push_back({.id = sequence.spec.id, .tokens = {sequence.scheduled, sequence.scheduled + count}});
  sequence.scheduled += count;
  return count;
}

void Scheduler::mark_computed(Sequence& sequence, int tokens) {
  sequence.computed = tokens;
  for (int& page = sequence.published_pages; page < tokens / options_.block_size; ++page) {
    pool_.publish(sequence.pages.table()[page], page_hash(sequence, page));
  }
}

}  // namespace estafet
