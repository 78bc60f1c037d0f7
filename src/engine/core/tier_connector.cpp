#include "engine/core/tier_connector.h"

#include <algorithm>
#include <utility>

namespace estafet {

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

}  // namespace estafet
