#include "cuda/page_slots.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {
namespace {

constexpr int64_t kSpareDivisor = 64;

// A border may cut a slot in two.
int64_t lost_at_borders(const CacheLayout& layout) {
  int64_t bytes = 0;
  for (const PoolLayout& pool : layout.pools) bytes += pool.own_page_bytes;
  return bytes;
}

}  // namespace

int64_t shared_pool_bytes(const CacheLayout& layout, int64_t budget) {
  return budget + budget / kSpareDivisor + lost_at_borders(layout);
}

int64_t shared_pool_budget(const CacheLayout& layout, int64_t bytes) {
  return std::max<int64_t>(bytes - lost_at_borders(layout), 0) / (kSpareDivisor + 1) * kSpareDivisor;
}

PageSlots::PageSlots(const CacheLayout& layout, int64_t bytes) : borders_{0, bytes} {
  pools_.reserve(layout.pools.size());
  for (const PoolLayout& pool : layout.pools) pools_.push_back({.page_bytes = pool.own_page_bytes});
  borders_ = fair_borders(PageCounts(pools_.size()));
  for (int pool = 0; pool < count_of(pools_); ++pool) settle(pool);
}

PageId PageSlots::find(int pool, PageId page) const {
  const std::vector<PageId>& slots = pools_[pool].slots;
  return page >= 0 && page < count_of(slots) ? slots[page] : kNoSlot;
}

PageId PageSlots::take(int pool, PageId page) {
  Pool& state = pools_[pool];
  if (page >= count_of(state.slots)) state.slots.resize(page + 1, kNoSlot);
  if (state.slots[page] == kNoSlot && !state.free.empty()) {
    state.slots[page] = state.free.back();
    state.free.pop_back();
    ++state.used;
  }
  return state.slots[page];
}

void PageSlots::release(int pool, Range pages) {
  Pool& state = pools_[pool];
  for (PageId page = pages.begin; page < pages.end; ++page) {
    if (find(pool, page) == kNoSlot) continue;
    state.free.push_back(std::exchange(state.slots[page], kNoSlot));
    --state.used;
  }
}

// In this order a pool gains on one side before it loses on the other, so it always has room for its pages.
std::vector<std::vector<CopyRun>> PageSlots::make_room(const PageCounts& wanted) {
  const auto suffices = [](const Pool& pool, int pages) { return count_of(pool.free) >= pages; };
  if (std::ranges::equal(pools_, wanted, suffices)) return {};
  const std::vector<int64_t> fair = fair_borders(wanted);
  std::vector<std::vector<CopyRun>> lots;
  for (int border = 1; border < count_of(pools_); ++border) {
    if (fair[border] >= borders_[border]) continue;
    borders_[border] = fair[border];
    lots.push_back(settle(border - 1));
  }
  for (int border = count_of(pools_) - 1; border > 0; --border) {
    if (fair[border] <= borders_[border]) continue;
    borders_[border] = fair[border];
    lots.push_back(settle(border));
  }
  for (int pool = 0; pool < count_of(pools_); ++pool) ESTAFET_CHECK(settle(pool).empty());
  return lots;
}

// Each pool gets what it needs, and an equal part of the rest.
std::vector<int64_t> PageSlots::fair_borders(const PageCounts& wanted) const {
  const auto need_of = [&](int pool) { return (pools_[pool].used + wanted[pool] + 1) * pools_[pool].page_bytes; };
  int64_t rest = borders_.back();
  for (int pool = 0; pool < count_of(pools_); ++pool) rest -= need_of(pool);
  if (rest < 0) fail(ErrorKind::kInternal, "the pages in use have outgrown the cache's budget");
  const int64_t sharers = std::ranges::count_if(pools_, [](const Pool& pool) { return pool.page_bytes > 0; });
  std::vector<int64_t> borders(pools_.size() + 1);
  for (int pool = 0; pool < count_of(pools_); ++pool) {
    borders[pool + 1] = borders[pool] + (pools_[pool].page_bytes > 0 ? need_of(pool) + rest / sharers : 0);
  }
  borders.back() = borders_.back();
  return borders;
}

std::vector<CopyRun> PageSlots::settle(int pool) {
  Pool& state = pools_[pool];
  if (state.page_bytes == 0) return {};
  const Range own{static_cast<int>(ceil_div(borders_[pool], state.page_bytes)),
                  static_cast<int>(borders_[pool + 1] / state.page_bytes)};
  const auto is_own = [&](PageId slot) { return slot >= own.begin && slot < own.end; };
  std::vector<bool> taken(std::max(own.size(), 0));
  for (const PageId slot : state.slots) {
    if (is_own(slot)) taken[slot - own.begin] = true;
  }
  state.free.clear();
  for (PageId slot = own.end - 1; slot >= own.begin; --slot) {
    if (!taken[slot - own.begin]) state.free.push_back(slot);
  }
  // The last pool's only border is at its start, so it fills from its end.
  if (pool + 1 == count_of(pools_)) std::ranges::reverse(state.free);
  std::vector<CopyRun> copies;
  for (PageId& slot : state.slots) {
    if (slot == kNoSlot || is_own(slot)) continue;
    copies.push_back({slot * state.page_bytes, state.free.back() * state.page_bytes, state.page_bytes});
    slot = state.free.back();
    state.free.pop_back();
  }
  return copies;
}

}  // namespace estafet::cuda
