#include "tiers/tiers.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

// Keeps a disk busy, and bounds the memory that a load takes beside the host tier.
constexpr int kPiecesAtOnce = 16;

}  // namespace

void TierSaver::save(SequenceId id, const SequencePages& sequence, int limit, bool last, Time now) {
  const EntryFormat& format = context_.format;
  const std::vector<PoolLayout>& pools = format.layout().pools;
  const int chunk = format.chunk_tokens();
  if (context_.options.prompt_only) limit = std::min(limit, sequence.use().prompt_length);
  const int chunks = std::min(sequence.computed(), limit) / chunk;
  auto entry = progress_.find(id);
  if (entry == progress_.end()) entry = progress_.emplace(id, Progress{now, 0, std::vector<int>(pools.size())}).first;
  Progress& progress = entry->second;
  const int computed_chunks = sequence.computed() / chunk;
  if (std::exchange(progress.computed_chunks, computed_chunks) == computed_chunks && !last) return;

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

// The published page with the entry that ends there, or kNoPage. A provisional state is soon replaced, so only a
// sequence's last one is stored.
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
    // A drafter's rows are zero if their source lacked them. Storing those would keep real ones out of the tier.
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    return use.dispensable && std::ranges::all_of(entry->bytes(), is_zero) ? nullptr : entry;
  };
  context_.runner.run(TierTaskKind::kOutOfPages, copy, [this, use](const EntryPtr& entry) {
    copying_.erase(use.key);
    if (entry) context_.store.add(use, entry);
  });
}

void TierLoader::look_up(SequenceId id, const TokenChain& chain, Range tokens) {
  cancel(id);
  const uint64_t serial = lookups_[id].serial = next_serial_++;
  Survey survey(context_.format, chain, tokens);
  const auto is_on_its_way = [this](const EntryKey& key) { return saver_.is_copying(key); };
  if (saver_.copies() == 0 || std::ranges::none_of(survey.keys(), is_on_its_way)) return search(id, serial, survey);
  context_.runner.post({.kind = TierTaskKind::kOutOfPages,
                        .finish = [this, id, serial, survey = std::move(survey)] { search(id, serial, survey); }});
}

void TierLoader::load(SequenceId id, const SequencePages& sequence, Range tokens, Time now) {
  if (tokens.empty()) return cancel(id);
  const EntryFormat& format = context_.format;
  Lookup& lookup = lookups_.at(id);
  lookup.pages = sequence.load_destination();
  for (int pool = 0; pool < count_of(format.layout().pools); ++pool) {
    const Range ends = format.ends_needed(pool, tokens);
    for (int index = ends.begin; index < ends.end; ++index) {
      const int end = index * format.chunk_tokens();
      for (const int group : format.groups_in(pool)) {
        lookup.pieces.push_back({format.use(group, sequence.chain().hash(end), end, now), group, end});
      }
    }
  }
  std::ranges::stable_sort(lookup.pieces, {}, &Piece::end);
  start_pieces(id, lookup.serial);
}

void TierLoader::cancel(SequenceId id) {
  lookups_.erase(id);
  std::erase_if(events_, [id](const TierEvent& event) { return event.sequence == id; });
}

std::optional<TierEvent> TierLoader::take_event() {
  if (events_.empty()) return std::nullopt;
  const TierEvent event = events_.front();
  events_.pop_front();
  return event;
}

TierLoader::Lookup* TierLoader::find(SequenceId id, uint64_t serial) {
  const auto found = lookups_.find(id);
  return found != lookups_.end() && found->second.serial == serial ? &found->second : nullptr;
}

void TierLoader::search(SequenceId id, uint64_t serial, const Survey& survey) {
  context_.store.find_boundary(survey, [this, id, serial](int tokens) {
    if (find(id, serial) != nullptr) events_.push_back({id, TierFound{tokens}});
  });
}

// Ends the load, if nothing is left of it.
void TierLoader::start_pieces(SequenceId id, uint64_t serial) {
  while (Lookup* lookup = find(id, serial)) {
    const int count = count_of(lookup->pieces);
    if (lookup->finished == count) {
      events_.push_back({id, TierLoaded{lookup->foreign_arithmetic}});
      lookups_.erase(id);
      return;
    }
    if (lookup->started == std::min(count, lookup->finished + kPiecesAtOnce)) return;
    const Piece piece = lookup->pieces[lookup->started++];
    context_.store.get(piece.use, [this, id, serial, piece](const EntryPtr& entry) {
      entry || piece.use.dispensable ? copy_in(id, serial, piece, entry) : finish_piece(id, serial, piece, false);
    });
  }
}

// Without an entry, the rows become zero.
void TierLoader::copy_in(SequenceId id, uint64_t serial, const Piece& piece, const EntryPtr& entry) {
  Lookup* lookup = find(id, serial);
  if (lookup == nullptr) return;
  if (!piece.use.dispensable) {
    lookup->foreign_arithmetic |= entry->arithmetic() != arithmetic_tag(context_.options.arithmetic);
  }
  const int pool = context_.format.pool_of(piece.group);
  const PageId page = lookup->pages->tables()[pool][context_.format.page_index(pool, piece.end)];
  const auto pin = being_filled_.emplace(being_filled_.end(), context_.pools, pool, page);
  const auto copy = [&context = context_, piece, page, entry] {
    const std::vector<std::byte> zeros(entry ? 0 : piece.use.bytes);
    context.cells().write_parcel(context.format.cells(piece.group, page, piece.end),
                                 entry ? entry->bytes() : std::span(zeros));
    return true;
  };
  context_.runner.run(TierTaskKind::kIntoPages, copy, [this, id, serial, piece, pin](bool copied) {
    being_filled_.erase(pin);
    finish_piece(id, serial, piece, copied);
  });
}

void TierLoader::finish_piece(SequenceId id, uint64_t serial, const Piece& piece, bool loaded) {
  Lookup* lookup = find(id, serial);
  if (lookup == nullptr) return;
  if (loaded) {
    ++lookup->finished;
    return start_pieces(id, serial);
  }
  // What damaged one file may have damaged those after it, so they are all stored anew.
  for (const Piece& later : lookup->pieces) {
    if (later.end >= piece.end) context_.store.doubt(later.use.key);
  }
  events_.push_back({id, TierLoadFailed{piece.end - 1}});
  lookups_.erase(id);
}

}  // namespace estafet
