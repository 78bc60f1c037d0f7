#include "tiers/tier_saver.h"

#include <algorithm>
#include <utility>

namespace estafet {

void TierSaver::save(SequenceId id, const SequencePages& sequence, int limit, bool last, Time now) {
  const EntryFormat& format = context_.format;
  const std::vector<PoolLayout>& pools = format.layout().pools;
  const int chunk = format.chunk_tokens();
  if (context_.options.prompt_only) limit = std::min(limit, sequence.use().prompt_length);
  const int chunks = std::min(sequence.computed(), limit) / chunk;
  auto entry = progress_.find(id);
  if (entry == progress_.end()) entry = progress_.emplace(id, Progress{now, 0, std::vector<int>(pools.size())}).first;
  Progress& progress = entry->second;
  if (std::exchange(progress.searched, sequence.computed() / chunk) == progress.searched && !last) return;

  std::vector<EntryUse> present;
  for (int pool = 0; pool < count_of(pools); ++pool) {
    int& done = progress.done[pool];
    for (int end = done + chunk; end <= chunks * chunk; end += chunk) {
      const PageId page = find_page(sequence, pool, end, last);
      if (page == kNoPage) continue;
      done = end;
      for (const int group : format.groups_in(pool)) {
        const EntryUse use = format.use(group, sequence.chain().hash(end), end, progress.began);
        if (!context_.store.lacks(use)) {
          present.push_back(use);
        } else if (!is_copying(use.key) && is_seen_enough(use.key)) {
          copy_out(use, group, page, end);
        }
      }
    }
  }
  context_.store.refresh(present);
}

// The published page with the entry that ends there, or kNoPage. A sequence's latest state is soon replaced.
PageId TierSaver::find_page(const SequencePages& sequence, int pool, int end, bool last) const {
  const PagePools& pools = context_.pools;
  const auto key = [&](int tokens) { return sequence.use().key(sequence.chain(), tokens); };
  if (pools.layout().pools[pool].retention == Retention::kState) {
    const PageId page = pools.find(pool, key(end));
    const bool keeps_latest = last && !context_.options.prompt_only;
    return page == kNoPage || (pools.is_provisional(pool, page) && !keeps_latest) ? kNoPage : page;
  }
  const int published = round_up(end, context_.match_unit);
  if (published > sequence.computed()) return kNoPage;
  return pools.find(pool, key(published), end - context_.format.chunk_tokens());
}

bool TierSaver::is_seen_enough(const EntryKey& key) {
  if (context_.options.store_threshold < 2) return true;
  const int sightings = std::min(sightings_.take(key.low).value_or(0) + 1, context_.options.store_threshold);
  sightings_.put(key.low, sightings);
  return sightings == context_.options.store_threshold;
}

void TierSaver::copy_out(const EntryUse& use, int group, PageId page, int end) {
  copying_.emplace(use.key, PageRef(context_.pools, context_.format.pool_of(group), page));
  const auto copy = [&context = context_, use, arithmetic = arithmetic_, group, page, end]() -> EntryPtr {
    auto entry = std::make_shared<Entry>(use.bytes, arithmetic);
    context.cells().read_parcel(context.format.cells(group, page, end), entry->bytes());
    // Rows that were never computed would keep the real ones out.
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    return use.dispensable && std::ranges::all_of(entry->bytes(), is_zero) ? nullptr : entry;
  };
  context_.runner.run(TierTaskKind::kOutOfPages, copy, [this, use](const EntryPtr& entry) {
    copying_.erase(use.key);
    if (entry) context_.store.add(use, entry);
  });
}

}  // namespace estafet
