#include "engine/steps/step_runner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "model/loading/adapter_sites.h"

namespace estafet {
namespace {

// Returns how many leading pages of every table are as they were.
int change_tables(PageTables& tables, std::span<const TableChange> changes) {
  int kept = std::numeric_limits<int>::max();
  for (const auto& [pool, first, pages] : changes) {
    tables[pool].resize(first);
    tables[pool].insert(tables[pool].end(), pages.begin(), pages.end());
    kept = std::min(kept, first);
  }
  for (const PageTable& table : tables) {
    if (!table.empty()) kept = std::min(kept, count_of(table));
  }
  return kept == std::numeric_limits<int>::max() ? 0 : kept;
}

// The samples after a wrong guess had a history that never was.
void drop_rejected(const StepEntry& entry, std::vector<Sample>& samples) {
  const auto guesses = std::span(entry.pending).last(entry.drafted);
  const auto last = std::ranges::mismatch(samples, guesses, {}, &Sample::token).in1;
  if (last != samples.end()) samples.erase(last + 1, samples.end());
}

}  // namespace

// What the slot had goes first, so a device needs no room for both.
void StepRunner::load_adapter(const AdapterLoad& load) {
  adapters_.erase(load.slot);
  adapters_[load.slot] = model_.adapter_sites()->load(*load.adapter);
}

bool StepRunner::forward(const Step& step, const LayerObserver& observer) {
  for (const SequenceId sequence : step.ended) sequences_.erase(sequence);
  for (const AdapterLoad& load : step.adapter_loads) load_adapter(load);
  batch_.tokens.clear();
  batch_.entries.clear();
  batch_.output_rows.clear();
  for (const StepEntry& entry : step.entries) {
    for (const PageCopy& copy : entry.plan.copies) cache_.copy_page(copy);
    add_to_batch(entry);
  }
  images_.add_to(batch_, step, model_.image_encoder());
  const bool finished = model_.forward(batch_, observer);
  launched_.push_back({.abandoned = !finished});
  model_.queue().flush();
  return finished;
}

void StepRunner::add_to_batch(const StepEntry& entry) {
  SequenceCopy& sequence = sequences_[entry.sequence];
  if (entry.setup) sequence = {.setup = *entry.setup, .tables = PageTables(cache_.layout().pools.size())};
  std::vector<TokenId>& tokens = sequence.tokens;
  tokens.insert(tokens.end(), entry.plan.new_tokens.begin(), entry.plan.new_tokens.end());
  if (!entry.plan.new_tokens.empty()) sequence.sampled.clear();
  const int known_end = entry.chunk.end - count_of(entry.pending);
  ESTAFET_CHECK(known_end <= count_of(tokens));

  const int row_of_position_0 = count_of(batch_.tokens) - entry.chunk.begin;
  for (const Range wanted : {entry.scored, Range{entry.chunk.end - entry.sampled_rows(), entry.chunk.end}}) {
    for (int position = wanted.begin; position < wanted.end; ++position) {
      batch_.output_rows.push_back(row_of_position_0 + position);
    }
  }
  batch_.tokens.insert(batch_.tokens.end(), tokens.begin() + entry.chunk.begin, tokens.begin() + known_end);
  batch_.tokens.insert(batch_.tokens.end(), entry.pending.begin(), entry.pending.end());
  const int kept_pages = change_tables(sequence.tables, entry.plan.table_changes);
  batch_.entries.push_back({.position = entry.chunk.begin,
                            .count = entry.chunk.size(),
                            .tables = sequence.tables,
                            .state = entry.plan.state,
                            .saves = entry.plan.saves,
                            .sequence = entry.sequence,
                            .kept_pages = kept_pages});
  if (entry.adapter_slot) batch_.entries.back().adapter = adapters_.at(*entry.adapter_slot).get();
}

void StepRunner::sample(const Step& step, const StepMasks& masks) {
  rows_.clear();
  auto next_mask = masks.begin();
  for (const StepEntry& entry : step.entries) {
    const auto& [setup, tokens, tables, sampled] = sequences_.at(entry.sequence);
    for (int position = entry.scored.begin; position < entry.scored.end; ++position) {
      rows_.push_back({.scored = tokens[position + 1], .top_scores = entry.top_scores});
    }
    for (int guesses = 0; guesses < entry.sampled_rows(); ++guesses) {
      const std::span<const uint32_t> mask = entry.masked ? *next_mask++ : std::span<const uint32_t>();
      rows_.push_back({.params = setup.sampling.get(),
                       .sequence = entry.sequence,
                       .settled = tokens,
                       .pending = std::span(entry.pending).first(entry.pending.size() - entry.drafted + guesses),
                       .prompt_length = setup.prompt_length,
                       .choice = setup.choice,
                       .mask = mask});
    }
  }
  if (!rows_.empty() && !launched_.back().abandoned) model_.sample(rows_);
  launched_.back().completion = model_.queue().finish_step();
}

std::vector<EntryResult> StepRunner::collect(const Step& step) {
  const Launched oldest = std::move(launched_.front());
  launched_.pop_front();
  std::vector<Sample> samples = oldest.completion->wait();
  earlier_tokens_.swap(latest_tokens_);
  latest_tokens_.resize(samples.size());
  std::ranges::transform(samples, latest_tokens_.begin(), &Sample::token);
  if (oldest.abandoned) return {};

  std::vector<EntryResult> results;
  results.reserve(step.entries.size());
  auto next = samples.begin();
  for (const StepEntry& entry : step.entries) {
    EntryResult& result = results.emplace_back();
    for (int row = 0; row < entry.scored.size(); ++row) result.scores.push_back(std::move(*next++->score));
    for (int row = 0; row < entry.sampled_rows(); ++row) result.samples.push_back(std::move(*next++));
    drop_rejected(entry, result.samples);
  }
  return results;
}

const SequenceCopy* StepRunner::find(SequenceId sequence) const {
  const auto found = sequences_.find(sequence);
  return found != sequences_.end() ? &found->second : nullptr;
}

void StepRunner::keep_samples(const StepEntry& entry, const EntryResult& result) {
  SequenceCopy& sequence = sequences_.at(entry.sequence);
  if (entry.chunk.end - entry.drafted != count_of(sequence.tokens)) return;
  sequence.sampled.resize(result.samples.size());
  std::ranges::transform(result.samples, sequence.sampled.begin(), &Sample::token);
}

std::vector<TokenId> StepRunner::tokens_after(const StepEntry& entry, const EntryResult& result) const {
  std::vector<TokenId> tokens = sequences_.at(entry.sequence).tokens;
  if (count_of(entry.pending) > entry.drafted) tokens.push_back(earlier_tokens_[sample_of(entry.pending.front())]);
  for (const Sample& sample : result.samples) tokens.push_back(sample.token);
  return tokens;
}

}  // namespace estafet
