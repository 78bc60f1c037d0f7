#include <algorithm>
#include <utility>

#include "engine/core/core.h"

namespace estafet {

void Core::open_tiers(TierHost host) {
  tiers_.emplace(options_.tiers.value(), std::move(host), pools_, scheduler_.policy().match_unit(), journal_);
}

bool Core::settle_tiers() {
  bool changed = false;
  while (const std::optional<TierEvent> event = tiers_ ? tiers_->loader.take_event() : std::nullopt) {
    std::visit([&](const auto& news) { handle(event->sequence, news); }, event->news);
    changed = true;
  }
  return changed;
}

// The sequence holds no page meanwhile, and others go ahead.
void Core::search_tiers(SequenceId sequence, int limit) {
  if (!tiers_) return;
  scheduler_.hold(sequence);
  const Job& job = *find_job(sequence);
  const SequencePages& pages = scheduler_.pages(sequence);
  // What a preempted sequence has cached is about to be evicted.
  const int cached = job.has_run(sequence) ? 0 : pages.find_start({}).cached;
  const int most = pages.use().reads ? std::min(pages.chain().size() - 1 - cached, job.request().tier_caps.load) : 0;
  tiers_->loader.look_up(sequence, pages.chain(), {cached, std::min(cached + most, limit)});
}

void Core::save_to_tiers(const Job& job, SequenceId sequence, bool last) {
  if (!tiers_ || !scheduler_.contains(sequence)) return;
  tiers_->saver.save(sequence, scheduler_.pages(sequence), job.request().tier_caps.store, last, now_());
}

void Core::handle(SequenceId sequence, const TierFound& event) {
  if (event.tokens == 0) tiers_->loader.cancel(sequence);
  scheduler_.resume(sequence, {.tokens = event.tokens});
}

void Core::handle(SequenceId sequence, const TierLoaded& event) {
  scheduler_.finish_load(sequence);
  if (event.foreign_arithmetic) on_foreign_arithmetic();
}

// Whatever the load wrote goes with its pages, which were never published.
void Core::handle(SequenceId sequence, const TierLoadFailed& event) {
  if (exchange_) exchange_->holder.detach(sequence);
  search_tiers(sequence, event.limit);
}

}  // namespace estafet
