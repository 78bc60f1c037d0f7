#include "cache/page_pool.h"

#include "base/error.h"

namespace estafet {

void PagePool::publish(PageId page, const PrefixHash& hash) {
  ESTAFET_CHECK(pages_[page].references > 0);
  if (!pages_[page].hash && published_.emplace(hash, page).second) pages_[page].hash = hash;
}

std::optional<PageId> PagePool::find(const PrefixHash& hash) const {
  const auto found = published_.find(hash);
  if (found == published_.end()) return std::nullopt;
  return found->second;
}

void PagePool::unpublish_all() {
  for (Page& page : pages_) page.hash.reset();
  published_.clear();
  free_.insert(free_.end(), evictable_.begin(), evictable_.end());
  evictable_.clear();
}

PageId PagePool::allocate() {
  const PageId page = take_unreferenced();
  retain(page);
  return page;
}

// Memory that was already touched comes first, so the resident size follows the KV that is really kept.
PageId PagePool::take_unreferenced() {
  if (!free_.empty()) {
    const PageId page = free_.back();
    free_.pop_back();
    return page;
  }
  if (count_of(pages_) < capacity_) {
    pages_.emplace_back();
    return count_of(pages_) - 1;
  }
  ESTAFET_CHECK(!evictable_.empty());
  const PageId page = evictable_.front();
  evictable_.pop_front();
  published_.erase(*std::exchange(pages_[page].hash, std::nullopt));
  return page;
}

void PagePool::retain(PageId page) {
  Page& state = pages_[page];
  if (state.references++ > 0) return;
  ++held_;
  if (state.hash) evictable_.erase(state.place);
}

void PagePool::release(PageId page) {
  Page& state = pages_[page];
  ESTAFET_CHECK(state.references > 0);
  if (--state.references > 0) return;
  --held_;
  if (state.hash) {
    state.place = evictable_.insert(evictable_.end(), page);
  } else {
    free_.push_back(page);
  }
}

HeldPages::HeldPages(PagePool& pool, std::span<const PageId> shared)
    : pool_(&pool), table_(shared.begin(), shared.end()) {
  for (const PageId page : table_) pool_->retain(page);
}

void HeldPages::grow_to(int count) {
  while (size() < count) table_.push_back(pool_->allocate());
}

// Last page first, so a prefix outlives its continuation in the cache.
void HeldPages::clear() {
  for (; !table_.empty(); table_.pop_back()) pool_->release(table_.back());
}

}  // namespace estafet
