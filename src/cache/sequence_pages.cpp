#include "cache/sequence_pages.h"

#include <algorithm>

namespace estafet {

SequencePages::SequencePages(PagePools& pools, const CachePolicy& policy, TokenChain chain, const CacheUse& use)
    : pools_(&pools), policy_(&policy), chain_(std::move(chain)), use_(use), pages_(pools) {}

Start SequencePages::find_start(Loadable loadable) const {
  Start start = PrefixLookup(*pools_, *policy_, chain_, use_).find(loadable);
  if (could_ever_hold(start)) return start;
  return {.load = {0, loadable.tokens}, .hits = PageTables(layout().pools.size())};
}

std::optional<Start> SequencePages::admit(Loadable loadable, const MakeRoom& make_room) {
  Start start = find_start(loadable);
  HeldPages hits(*pools_, start.hits);
  if (!make_room(pages_needed(start))) return std::nullopt;
  pages_ = std::move(hits);
  admitted_ = true;
  computed_ = start.cached;
  loaded_ = start.load.end;
  fork_ = start.fork;
  for (int pool = 0; pool < count_of(layout().pools); ++pool) {
    if (layout().pools[pool].retention != Retention::kState) {
      open_lane(pool, start);
      continue;
    }
    state_.emplace(*pools_, pool, policy_->match_unit(), use_, start);
    if (!start.hits[pool].empty()) pages_.take(pool, 0);
  }
  return start;
}

void SequencePages::release() {
  for (Lane& lane : lanes_) publish(lane, computed_);
  pages_ = HeldPages(*pools_);
  lanes_.clear();
  state_.reset();
  copies_.clear();
  copy_sources_.clear();
  computed_ = 0;
  admitted_ = false;
}

PageCounts SequencePages::shortfall() const {
  if (!admitted_) return pages_needed({});
  return pages_to_cover(computed_ + 1 < chain_.size() ? 0 : chain_.size());
}

void SequencePages::grow() {
  if (computed_ + 1 >= chain_.size()) cover(chain_.size());
}

int SequencePages::covered() const {
  int tokens = chain_.size();
  for (const Lane& lane : lanes_) tokens = std::min(tokens, table_size(lane) * layout().block_size);
  return tokens;
}

int SequencePages::room_for_draft(int wanted) const {
  for (; wanted > 0; --wanted) {
    PageCounts pages = pages_to_cover(chain_.size() + wanted);
    if (const auto pool = layout().pool_of(Retention::kState)) pages[*pool] = wanted + 1;
    if (pools_->has_room(std::move(pages))) break;
  }
  return wanted;
}

ChunkPages SequencePages::plan(Range chunk) {
  const bool drafts = chunk.end > chain_.size();
  if (drafts) cover(chunk.end);
  ChunkPages pages{.tables = pages_.tables(), .copies = std::exchange(copies_, {})};
  if (state_) {
    pages.state = state_->current();
    pages.saves = drafts ? state_->plan_draft(chunk) : state_->plan(chunk);
  }
  return pages;
}

void SequencePages::retire(int computed) {
  computed_ = computed;
  copy_sources_.clear();
  for (Lane& lane : lanes_) {
    pages_.truncate(lane.pool, pages_for(chain_.size()));
    leave_pages_behind(lane);
    // Until then a window's pages stay private, so that each one that it leaves pays for one ahead.
    if (table_size(lane) == pages_for(chain_.size())) publish(lane, computed);
  }
  if (state_) state_->retire(chain_, computed);
}

SharedPages SequencePages::load_destination() const {
  return live_pages(loaded_, state_ ? state_->current() : kNoPage);
}

int SequencePages::shared_tokens() const {
  if (use_.sharing == Sharing::kPrompt) return use_.prompt_length - 1;
  // No step in flight writes to a tile before this.
  const int tokens = computed_ / TokenChain::kLinkTokens * TokenChain::kLinkTokens;
  const bool has_rows = std::ranges::all_of(
      lanes_, [&](const Lane& lane) { return lane.first_token <= layout().pools[lane.pool].first_live_token(tokens); });
  const bool has_state = !state_ || state_->shared_at(tokens) != kNoPage;
  return has_rows && has_state && copy_sources_.empty() ? tokens : 0;
}

SharedPages SequencePages::share() const {
  const int tokens = shared_tokens();
  return live_pages(tokens, state_ ? state_->shared_at(tokens) : kNoPage);
}

PageCounts SequencePages::pages_to_cover(int tokens) const {
  PageCounts pages(layout().pools.size());
  for (const Lane& lane : lanes_) pages[lane.pool] = std::max(pages_for(tokens) - table_size(lane), 0);
  return pages;
}

void SequencePages::cover(int tokens) {
  for (const Lane& lane : lanes_) {
    while (table_size(lane) < pages_for(tokens)) pages_.allocate(lane.pool, table_size(lane));
  }
}

// The pages of rows that a sequence allocates as it is admitted.
Range SequencePages::own_pages(int pool, const Start& start) const {
  const int first = std::max(start.cached / layout().block_size, layout().live_pages(pool, start.position()).begin);
  return {first, std::min(pages_for(chain_.size()), first + policy_->pages_at_once(pool, chain_.size()))};
}

PageCounts SequencePages::pages_needed(const Start& start) const {
  PageCounts pages(layout().pools.size());
  for (int pool = 0; pool < count_of(pages); ++pool) {
    const bool state = layout().pools[pool].retention == Retention::kState;
    pages[pool] = state ? StatePages::pages_needed(use_, start) : own_pages(pool, start).size();
  }
  return pages;
}

// Hits can take room beside the sequence's own pages, which a cache that barely holds the sequence lacks.
bool SequencePages::could_ever_hold(const Start& start) const {
  PageCounts pages = pages_needed(start);
  for (int pool = 0; pool < count_of(pages); ++pool) {
    pages[pool] += count_of(start.hits[pool]) - static_cast<int>(std::ranges::count(start.hits[pool], kNoPage));
  }
  return layout().fits(pages);
}

// A hit that ends inside a page goes on in a copy of it.
void SequencePages::open_lane(int pool, const Start& start) {
  const Range own = own_pages(pool, start);
  const Lane& lane = lanes_.emplace_back(Lane{.pool = pool,
                                              .first_token = layout().pools[pool].first_live_token(start.position()),
                                              .first_page = layout().live_pages(pool, start.position()).begin,
                                              .first_own_page = own.begin,
                                              .published = std::max(start.cached, own.begin * layout().block_size)});
  const bool copies = table_size(lane) > own.begin;
  if (copies) copy_sources_.push_back(pages_.take(pool, own.begin));
  for (int index = own.begin; index < own.end; ++index) pages_.allocate(pool, index);
  if (copies) copies_.push_back({pool, copy_sources_.back().id(), pages_.tables()[pool][own.begin]});
}

void SequencePages::leave_pages_behind(Lane& lane) {
  const int needed_at = use_.sharing == Sharing::kLatest ? computed_ - computed_ % TokenChain::kLinkTokens : computed_;
  for (int& page = lane.first_page; page < layout().live_pages(lane.pool, needed_at).begin; ++page) {
    const int page_end = (page + 1) * layout().block_size;
    if (worth_caching(lane, page)) publish(lane, page_end);
    lane.published = std::max(lane.published, page_end);
    pages_.take(lane.pool, page);
    if (page >= lane.first_own_page && table_size(lane) < pages_for(chain_.size())) {
      pages_.allocate(lane.pool, table_size(lane));
    }
  }
}

bool SequencePages::worth_caching(const Lane& lane, int page) const {
  const Range at_fork = layout().live_pages(lane.pool, fork_);
  const int tail = std::max(use_.prompt_length - CachePolicy::kResumableTail, 0);
  return (page >= at_fork.begin && page < at_fork.end) || page >= layout().live_pages(lane.pool, tail).begin;
}

// Under each position up to `tokens` where a lookup may stop. What was loaded can be resumed only at its very end,
// unless the cache keeps all rows.
void SequencePages::publish(Lane& lane, int tokens) {
  const int unit = policy_->match_unit();
  const int odd_end = layout().keeps_all_rows() ? 0 : loaded_;
  while (lane.published < tokens) {
    int end = (lane.published / unit + 1) * unit;
    if (odd_end > lane.published) end = std::min(end, odd_end);
    if (end > tokens) return;
    const int index = (end - 1) / layout().block_size;
    const int first_token = lane.first_token > index * layout().block_size ? lane.first_token : 0;
    pools_->publish(lane.pool, pages_.tables()[lane.pool][index],
                    {.key = use_.key(chain_, end), .first_token = first_token});
    lane.published = end;
  }
}

SharedPages SequencePages::live_pages(int tokens, PageId state) const {
  PageTables tables(layout().pools.size());
  for (const Lane& lane : lanes_) {
    const Range live = layout().live_pages(lane.pool, tokens);
    PageTable& table = tables[lane.pool] = pages_.tables()[lane.pool];
    table.resize(live.end, kNoPage);
    std::fill_n(table.begin(), live.begin, kNoPage);
  }
  if (const auto pool = layout().pool_of(Retention::kState)) tables[*pool] = {state};
  return std::make_shared<HeldPages>(*pools_, std::move(tables));
}

}  // namespace estafet
