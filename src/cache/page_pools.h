#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/layout.h"
#include "cache/token_chain.h"

namespace estafet {

// Told of pages whose memory must go back to the system, before it is spent on another pool.
using DiscardPages = std::function<void(int pool, Range pages)>;

// The key under which the prefix cache finds a page. The rows that it is published for are never written again.
struct Publication {
  PrefixHash key;
  int first_token = 0;       // it lacks the rows before this token
  bool provisional = false;  // retract() may take it back, unless it is published again without this
};

// Counts the references to each page of every pool, and finds published pages by prefix. The pools draw on one budget
// and share one order of eviction. Only a PageRef takes references, so a page cannot outlive its holders.
class PagePools {
 public:
  explicit PagePools(const CacheLayout& layout, DiscardPages discard = {});
  PagePools(const PagePools&) = delete;
  PagePools& operator=(const PagePools&) = delete;

  const CacheLayout& layout() const { return layout_; }
  int held() const;
  // The share of the budget that is held, or of the fullest pool if that is more.
  double usage() const;
  // The share of the budget in published pages that nothing references.
  double kept() const;
  // Published pages that nothing references count as room: they are evicted on demand.
  bool has_room(PageCounts wanted) const;
  bool has_room_in(int pool) const;

  // The first page with a key keeps it, unless a later one has more rows.
  void publish(int pool, PageId page, const Publication& publication);
  // A page with the rows from `first_token` on, or kNoPage.
  PageId find(int pool, const PrefixHash& key, int first_token = 0) const;
  bool is_provisional(int pool, PageId page) const { return pools_[pool].pages[page].provisional; }
  void retract(int pool, const PrefixHash& key);
  void unpublish_all();
  // The watcher is told of each key that can no longer be found.
  void watch(std::function<void(int pool, const PrefixHash&)> watcher) { watcher_ = std::move(watcher); }

 private:
  friend class PageRef;

  struct Page {
    int references = 0;
    bool resident = false;
    bool provisional = false;
    int first_token = 0;
    std::vector<PrefixHash> keys;
    uint64_t last_used = 0;
    std::list<PageId>::iterator place;  // in `evictable`, while published and unreferenced
  };

  struct Pool {
    int held = 0;
    std::vector<Page> pages;      // grows as pages are first used
    std::vector<PageId> free;     // resident, with nothing worth keeping
    std::vector<PageId> vacant;   // discarded
    std::list<PageId> evictable;  // least recently used first
    std::unordered_map<PrefixHash, PageId, PrefixHash::Hasher> published;
  };

  PageId take_unreferenced(int pool);
  void shed_a_page();
  void discard_free_page(int pool);
  void unpublish(int pool, PageId page);
  void retain(int pool, PageId page);
  void release(int pool, PageId page);

  const CacheLayout& layout_;
  DiscardPages discard_;
  std::function<void(int, const PrefixHash&)> watcher_;
  std::vector<Pool> pools_;
  int64_t resident_bytes_ = 0;
  uint64_t releases_ = 0;
};

// A counted reference to one page, or to none.
class PageRef {
 public:
  PageRef() = default;
  PageRef(PagePools& pools, int pool, PageId page);
  PageRef(const PageRef& other) : pools_(other.pools_), pool_(other.pool_), page_(other.page_) { retain(); }
  PageRef(PageRef&& other) noexcept
      : pools_(other.pools_), pool_(other.pool_), page_(std::exchange(other.page_, kNoPage)) {}
  PageRef& operator=(PageRef other) noexcept;
  ~PageRef();

  // The pool must have room.
  static PageRef allocate(PagePools& pools, int pool) { return {pools, pool, pools.take_unreferenced(pool)}; }

  PageId id() const { return page_; }
  explicit operator bool() const { return page_ != kNoPage; }

 private:
  void retain();

  PagePools* pools_ = nullptr;
  int pool_ = 0;
  PageId page_ = kNoPage;
};

// A page table for each pool, with a reference to each of its pages.
class HeldPages {
 public:
  explicit HeldPages(PagePools& pools, PageTables shared = {});
  HeldPages(HeldPages&&) noexcept = default;
  HeldPages& operator=(HeldPages&& other) noexcept {
    std::swap(pools_, other.pools_);
    tables_.swap(other.tables_);
    references_.swap(other.references_);
    return *this;
  }
  ~HeldPages();

  const PageTables& tables() const { return tables_; }

  // Puts a new page at `index`. The pool must have room.
  void allocate(int pool, int index);
  // Leaves kNoPage at `index`.
  PageRef take(int pool, int index);
  // Lets go of the pages from `size` on.
  void truncate(int pool, int size);

 private:
  PagePools* pools_;
  PageTables tables_;
  std::vector<std::vector<PageRef>> references_;
};

// Lets a copy that runs without the engine's lock outlive the lease or the request that it serves.
using SharedPages = std::shared_ptr<const HeldPages>;

// New pages for all that is live after `tokens` tokens, or null if there is no room.
SharedPages allocate_live_pages(PagePools& pools, int tokens);

}  // namespace estafet
