#include "cache/sequence_pages.h"

#include <algorithm>

namespace estafet {

SequencePages::SequencePages(PagePools& pools, const CachePolicy& policy, TokenChain chain, const CacheUse& use)
    : pools_(&pools), policy_(&policy), chain_(std::move(chain)), use_(use), pages_(pools) {}

void SequencePages::append(TokenId token) {
  chain_.append({&token, 1});
  expects_token_ = false;
}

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
  planned_tokens_ = 0;
  computed_ = start.cached;
  loaded_ = start.load.end;
  fork_ = start.fork;
  for (int pool = 0; pool < count_of(layout().pools); ++pool) {
    if (layout().pools[pool].retention != Retention::kState) {
      open_cursor(pool, start);
      continue;
    }
    state_.emplace(*pools_, pool, policy_->match_unit(), use_, start);
    if (!start.hits[pool].empty()) pages_.take(pool, 0);
  }
  return start;
}

void SequencePages::release() {
  for (Cursor& cursor : cursors_) publish(cursor, computed_);
  pages_ = HeldPages(*pools_);
  cursors_.clear();
  state_.reset();
  copies_.clear();
  copy_sources_.clear();
  computed_ = 0;
  admitted_ = false;
}

PageCounts SequencePages::shortfall() const {
  if (!admitted_) return pages_needed({});
  return pages_to_cover(is_at_last_token() ? length() : 0);
}

void SequencePages::grow() {
  if (is_at_last_token()) cover(length());
}

int SequencePages::covered() const {
  int tokens = length();
  for (const Cursor& cursor : cursors_) tokens = std::min(tokens, table_size(cursor) * layout().block_size);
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

ChunkPlan SequencePages::plan(Range chunk, int rows_ahead) {
  const bool drafts = chunk.end > length();
  if (drafts) cover(chunk.end);
  ChunkPlan plan{.afresh = planned_tokens_ == 0,
                 .new_tokens = {chain_.tokens().begin() + planned_tokens_, chain_.tokens().end()},
                 .copies = std::exchange(copies_, {})};
  planned_tokens_ = chain_.size();
  if (state_) {
    plan.state = state_->current();
    plan.saves = drafts ? state_->plan_draft(chunk) : state_->plan(chunk);
  }
  if (rows_ahead > 0 && computed_ == chunk.begin && pools_->has_room(pages_to_cover(chunk.end + rows_ahead))) {
    cover(chunk.end + rows_ahead);
    plan.rows_ahead = rows_ahead;
  }
  for (Cursor& cursor : cursors_) {
    const PageTable& table = pages_.tables()[cursor.pool];
    if (cursor.planned == count_of(table)) continue;
    plan.table_changes.push_back({cursor.pool, cursor.planned, {table.begin() + cursor.planned, table.end()}});
    cursor.planned = count_of(table);
  }
  return plan;
}

void SequencePages::retire(int computed) {
  computed_ = computed;
  copy_sources_.clear();
  for (Cursor& cursor : cursors_) {
    pages_.truncate(cursor.pool, pages_for(length()));
    cursor.planned = std::min(cursor.planned, table_size(cursor));
    leave_pages_behind(cursor);
    // A window publishes nothing more until it has pages up to the last token. No other sequence can hold its pages
    // till then, so each one that it leaves behind makes room for one ahead.
    if (table_size(cursor) >= pages_for(chain_.size())) publish(cursor, computed);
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
  const bool has_rows = std::ranges::all_of(cursors_, [&](const Cursor& cursor) {
    return cursor.first_token <= layout().pools[cursor.pool].first_live_token(tokens);
  });
  const bool has_state = !state_ || state_->shared_at(tokens) != kNoPage;
  return has_rows && has_state && copy_sources_.empty() ? tokens : 0;
}

SharedPages SequencePages::share() const {
  const int tokens = shared_tokens();
  return live_pages(tokens, state_ ? state_->shared_at(tokens) : kNoPage);
}

PageCounts SequencePages::pages_to_cover(int tokens) const {
  PageCounts pages(layout().pools.size());
  for (const Cursor& cursor : cursors_) pages[cursor.pool] = std::max(pages_for(tokens) - table_size(cursor), 0);
  return pages;
}

void SequencePages::cover(int tokens) {
  for (const Cursor& cursor : cursors_) {
    while (table_size(cursor) < pages_for(tokens)) pages_.allocate(cursor.pool, table_size(cursor));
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
void SequencePages::open_cursor(int pool, const Start& start) {
  const Range own = own_pages(pool, start);
  const Cursor& cursor =
      cursors_.emplace_back(Cursor{.pool = pool,
                                   .first_token = layout().pools[pool].first_live_token(start.position()),
                                   .first_page = layout().live_pages(pool, start.position()).begin,
                                   .first_own_page = own.begin,
                                   .published = std::max(start.cached, own.begin * layout().block_size)});
  const bool copies = table_size(cursor) > own.begin;
  if (copies) copy_sources_.push_back(pages_.take(pool, own.begin));
  for (int index = own.begin; index < own.end; ++index) pages_.allocate(pool, index);
  if (copies) copies_.push_back({pool, copy_sources_.back().id(), pages_.tables()[pool][own.begin]});
}

void SequencePages::leave_pages_behind(Cursor& cursor) {
  const int needed_at = use_.sharing == Sharing::kLatest ? computed_ - computed_ % TokenChain::kLinkTokens : computed_;
  for (int& page = cursor.first_page; page < layout().live_pages(cursor.pool, needed_at).begin; ++page) {
    const int page_end = (page + 1) * layout().block_size;
    if (worth_caching(cursor, page)) publish(cursor, page_end);
    cursor.published = std::max(cursor.published, page_end);
    pages_.take(cursor.pool, page);
    if (page >= cursor.first_own_page && table_size(cursor) < pages_for(chain_.size())) {
      pages_.allocate(cursor.pool, table_size(cursor));
    }
  }
}

bool SequencePages::worth_caching(const Cursor& cursor, int page) const {
  const Range at_fork = layout().live_pages(cursor.pool, fork_);
  const int tail = std::max(use_.prompt_length - CachePolicy::kResumableTail, 0);
  return (page >= at_fork.begin && page < at_fork.end) || page >= layout().live_pages(cursor.pool, tail).begin;
}

// Publishes the pages under the key of each position up to `tokens` where a lookup may stop. With a window or a state,
// a load can be resumed only at its very end, so that position gets a key too.
void SequencePages::publish(Cursor& cursor, int tokens) {
  const int unit = policy_->match_unit();
  const int odd_end = layout().keeps_all_rows() ? 0 : loaded_;
  while (cursor.published < tokens) {
    int end = (cursor.published / unit + 1) * unit;
    if (odd_end > cursor.published) end = std::min(end, odd_end);
    if (end > tokens) return;
    const int index = (end - 1) / layout().block_size;
    const int first_token = cursor.first_token > index * layout().block_size ? cursor.first_token : 0;
    pools_->publish(cursor.pool, pages_.tables()[cursor.pool][index],
                    {.key = use_.key(chain_, end), .first_token = first_token});
    cursor.published = end;
  }
}

SharedPages SequencePages::live_pages(int tokens, PageId state) const {
  PageTables tables(layout().pools.size());
  for (const Cursor& cursor : cursors_) {
    const Range live = layout().live_pages(cursor.pool, tokens);
    PageTable& table = tables[cursor.pool] = pages_.tables()[cursor.pool];
    table.resize(live.end, kNoPage);
    std::fill_n(table.begin(), live.begin, kNoPage);
  }
  if (const auto pool = layout().pool_of(Retention::kState)) tables[*pool] = {state};
  return std::make_shared<HeldPages>(*pools_, std::move(tables));
}

}  // namespace estafet
