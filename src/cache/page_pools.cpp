#include "cache/page_pools.h"

#include <algorithm>

#include "base/error.h"

namespace estafet {

PagePools::PagePools(const CacheLayout& layout, DiscardPages discard)
    : layout_(layout), discard_(std::move(discard)), pools_(layout.pools.size()) {}

int PagePools::held() const {
  int total = 0;
  for (const Pool& pool : pools_) total += pool.held;
  return total;
}

double PagePools::usage() const {
  double fullest = 0;
  int64_t bytes = 0;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    if (pools_[pool].held == 0) continue;
    fullest = std::max(fullest, static_cast<double>(pools_[pool].held) / layout_.pools[pool].pages);
    bytes += pools_[pool].held * layout_.pools[pool].page_bytes;
  }
  return bytes == 0 ? 0 : std::max(fullest, static_cast<double>(bytes) / static_cast<double>(layout_.budget));
}

double PagePools::kept() const {
  int64_t bytes = 0;
  for (size_t pool = 0; pool < pools_.size(); ++pool) {
    bytes += std::ssize(pools_[pool].evictable) * layout_.pools[pool].page_bytes;
  }
  return bytes == 0 ? 0 : static_cast<double>(bytes) / static_cast<double>(layout_.budget);
}

bool PagePools::has_room(PageCounts wanted) const {
  for (size_t pool = 0; pool < pools_.size(); ++pool) wanted[pool] += pools_[pool].held;
  return layout_.fits(wanted);
}

bool PagePools::has_room_in(int pool) const {
  PageCounts wanted(pools_.size());
  wanted[pool] = 1;
  return has_room(std::move(wanted));
}

void PagePools::publish(int pool, PageId page, const Publication& publication) {
  std::vector<Page>& pages = pools_[pool].pages;
  ESTAFET_CHECK(pages[page].references > 0);
  const auto [entry, added] = pools_[pool].published.emplace(publication.key, page);
  if (Page& earlier = pages[entry->second]; !added && earlier.first_token <= publication.first_token) {
    earlier.provisional = earlier.provisional && publication.provisional;
    return;
  }
  entry->second = page;
  pages[page].keys.push_back(publication.key);
  pages[page].first_token = publication.first_token;
  pages[page].provisional = publication.provisional;
}

PageId PagePools::find(int pool, const PrefixHash& key, int first_token) const {
  const Pool& state = pools_[pool];
  const auto found = state.published.find(key);
  if (found == state.published.end() || state.pages[found->second].first_token > first_token) return kNoPage;
  return found->second;
}

void PagePools::retract(int pool, const PrefixHash& key) {
  const PageId page = find(pool, key);
  if (page != kNoPage && pools_[pool].pages[page].provisional) unpublish(pool, page);
}

void PagePools::unpublish_all() {
  for (int pool = 0; pool < count_of(pools_); ++pool) {
    for (PageId page = 0; page < count_of(pools_[pool].pages); ++page) unpublish(pool, page);
  }
}

// Memory that is already resident comes first, so the resident size follows what is really kept.
PageId PagePools::take_unreferenced(int pool) {
  Pool& state = pools_[pool];
  const PoolLayout& limits = layout_.pools[pool];
  if (state.free.empty() && state.vacant.empty() && count_of(state.pages) == limits.pages) {
    ESTAFET_CHECK(!state.evictable.empty());
    unpublish(pool, state.evictable.front());
  }
  while (state.free.empty() && resident_bytes_ + limits.page_bytes > layout_.budget) shed_a_page();

  if (state.free.empty() && state.vacant.empty()) {
    state.vacant.push_back(count_of(state.pages));
    state.pages.emplace_back();
  }
  std::vector<PageId>& source = state.free.empty() ? state.vacant : state.free;
  const PageId page = source.back();
  source.pop_back();
  if (!std::exchange(state.pages[page].resident, true)) resident_bytes_ += limits.page_bytes;
  return page;
}

// Discards a free page, or else frees the page that was used longest ago in any pool.
void PagePools::shed_a_page() {
  std::optional<int> oldest;
  const auto age = [&](int pool) { return pools_[pool].pages[pools_[pool].evictable.front()].last_used; };
  for (int pool = 0; pool < count_of(pools_); ++pool) {
    if (!pools_[pool].free.empty()) {
      discard_free_page(pool);
      return;
    }
    if (!pools_[pool].evictable.empty() && (!oldest || age(pool) < age(*oldest))) oldest = pool;
  }
  ESTAFET_CHECK(oldest.has_value());
  unpublish(*oldest, pools_[*oldest].evictable.front());
}

// The system takes memory back only in whole pages of its own, so vacant neighbours are discarded again with the page.
void PagePools::discard_free_page(int pool) {
  constexpr int kNeighbours = 8;
  Pool& state = pools_[pool];
  const PageId page = state.free.back();
  state.free.pop_back();
  state.vacant.push_back(page);
  state.pages[page].resident = false;
  resident_bytes_ -= layout_.pools[pool].page_bytes;

  const Range limits{std::max(page - kNeighbours, 0), std::min(page + 1 + kNeighbours, count_of(state.pages))};
  Range vacant{page, page + 1};
  while (vacant.begin > limits.begin && !state.pages[vacant.begin - 1].resident) --vacant.begin;
  while (vacant.end < limits.end && !state.pages[vacant.end].resident) ++vacant.end;
  if (discard_) discard_(pool, vacant);
}

void PagePools::unpublish(int pool, PageId page) {
  Pool& state = pools_[pool];
  Page& entry = state.pages[page];
  if (entry.keys.empty()) return;
  for (const PrefixHash& key : std::exchange(entry.keys, {})) {
    const auto found = state.published.find(key);
    if (found == state.published.end() || found->second != page) continue;
    state.published.erase(found);
    if (watcher_) watcher_(pool, key);
  }
  if (entry.references > 0) return;
  state.evictable.erase(entry.place);
  state.free.push_back(page);
}

void PagePools::retain(int pool, PageId page) {
  Pool& state = pools_[pool];
  Page& entry = state.pages[page];
  if (entry.references++ > 0) return;
  ++state.held;
  if (!entry.keys.empty()) state.evictable.erase(entry.place);
}

void PagePools::release(int pool, PageId page) {
  Pool& state = pools_[pool];
  Page& entry = state.pages[page];
  ESTAFET_CHECK(entry.references > 0);
  if (--entry.references > 0) return;
  --state.held;
  if (entry.keys.empty()) {
    state.free.push_back(page);
  } else {
    entry.last_used = ++releases_;
    entry.place = state.evictable.insert(state.evictable.end(), page);
  }
}

PageRef::PageRef(PagePools& pools, int pool, PageId page) : pools_(&pools), pool_(pool), page_(page) { retain(); }

PageRef& PageRef::operator=(PageRef other) noexcept {
  std::swap(pools_, other.pools_);
  std::swap(pool_, other.pool_);
  std::swap(page_, other.page_);
  return *this;
}

PageRef::~PageRef() {
  if (page_ != kNoPage) pools_->release(pool_, page_);
}

void PageRef::retain() {
  if (page_ != kNoPage) pools_->retain(pool_, page_);
}

HeldPages::HeldPages(PagePools& pools, PageTables shared)
    : pools_(&pools), tables_(std::move(shared)), references_(pools.layout().pools.size()) {
  tables_.resize(references_.size());
  for (int pool = 0; pool < count_of(tables_); ++pool) {
    references_[pool].reserve(tables_[pool].size());
    for (const PageId page : tables_[pool]) references_[pool].emplace_back(pools, pool, page);
  }
}

// Last page first, so a prefix outlives its continuation in the cache.
HeldPages::~HeldPages() {
  for (std::vector<PageRef>& references : references_) {
    while (!references.empty()) references.pop_back();
  }
}

void HeldPages::allocate(int pool, int index) {
  if (index >= count_of(tables_[pool])) {
    tables_[pool].resize(index + 1, kNoPage);
    references_[pool].resize(index + 1);
  }
  references_[pool][index] = PageRef::allocate(*pools_, pool);
  tables_[pool][index] = references_[pool][index].id();
}

PageRef HeldPages::take(int pool, int index) {
  tables_[pool][index] = kNoPage;
  return std::move(references_[pool][index]);
}

void HeldPages::truncate(int pool, int size) {
  if (size >= count_of(tables_[pool])) return;
  tables_[pool].resize(size);
  references_[pool].resize(size);
}

SharedPages allocate_live_pages(PagePools& pools, int tokens) {
  const CacheLayout& layout = pools.layout();
  PageCounts wanted(layout.pools.size());
  for (int pool = 0; pool < count_of(wanted); ++pool) wanted[pool] = layout.live_pages(pool, tokens).size();
  if (!pools.has_room(wanted)) return nullptr;
  auto pages = std::make_shared<HeldPages>(pools);
  for (int pool = 0; pool < count_of(wanted); ++pool) {
    const Range live = layout.live_pages(pool, tokens);
    for (int index = live.begin; index < live.end; ++index) pages->allocate(pool, index);
  }
  return pages;
}

}  // namespace estafet
