#include "engine/steps/shard.h"

#include <algorithm>
#include <utility>

#include "cache/copy_run.h"

namespace estafet {

Shard::Shard(Model& model, const PageGeometry& geometry, const PageGeometry& staging, Drafter* drafter)
    : model_(model), drafter_(drafter), cache_(model.allocate_cache(geometry)), runner_(model, cache_) {
  if (staging.pages == 0) return;
  // The engine's staging pool numbers its pools by the parts in layer order.
  std::vector<PartShare> shares = model.cache_parts();
  std::ranges::stable_sort(shares, {}, [](const PartShare& share) { return share.part.layer; });
  staging_layout_ = make_layout(shares, staging);
  staging_.emplace(staging_layout_);
}

void Shard::launch(const Step& step, const LayerObserver& observer) {
  if (drafter_ != nullptr) tell_of_ends(step);
  if (!runner_.forward(step, observer)) return;
  for (const Staging& staging : step.staging) {
    cache_.stage(plan_staging(layout(), staging_layout_, staging), staging_.value().data());
  }
}

std::vector<EntryResult> Shard::collect(const Step& step) {
  std::vector<EntryResult> results = runner_.collect(step);
  if (drafter_ != nullptr) add_drafts(step, results);
  return results;
}

void Shard::tell_of_ends(const Step& step) {
  for (const SequenceId id : step.ended) {
    const SequenceCopy* sequence = runner_.find(id);
    if (sequence != nullptr) drafter_->on_ended(sequence->setup, sequence->tokens, sequence->sampled);
  }
}

void Shard::add_drafts(const Step& step, std::span<EntryResult> results) {
  std::vector<DraftRequest> requests;
  std::vector<Draft*> places;
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    const SequenceCopy* sequence = runner_.find(entry.sequence);
    if (sequence == nullptr || results[index].samples.empty()) continue;
    runner_.keep_samples(entry, results[index]);
    if (entry.next_draft.tokens == 0) continue;
    const PageId state = entry.plan.saves.empty() ? kNoPage : entry.plan.saves.back().page;
    requests.push_back({.tokens = runner_.tokens_after(entry, results[index]),
                        .order = entry.next_draft,
                        .setup = sequence->setup,
                        .pages = {sequence->tables, state, entry.plan.rows_ahead}});
    places.push_back(&results[index].draft);
  }
  if (requests.empty()) return;
  std::vector<Draft> drafts = drafter_->propose(requests);
  for (size_t index = 0; index < places.size(); ++index) *places[index] = std::move(drafts.at(index));
}

void Shard::read_parcel(const CellSelection& cells, std::span<std::byte> parcel) {
  cache_.copy_to_host(plan_packing({&layout(), cells.tables}, cells.slices), parcel.data());
}

void Shard::write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) {
  cache_.copy_from_host(plan_unpacking({&layout(), cells.tables}, cells.slices), parcel.data());
}

void Shard::copy_out(std::span<const CopyRun> runs, bool staged, std::byte* destination) const {
  staged ? copy_runs(runs, staging_.value().data(), destination) : cache_.copy_to_host(runs, destination);
}

void Shard::discard(bool staged, int pool, Range pages) {
  staged ? staging_.value().discard(pool, pages) : cache_.discard(pool, pages);
}

}  // namespace estafet
