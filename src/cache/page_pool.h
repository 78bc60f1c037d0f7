#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/layout.h"
#include "cache/prefix_hash.h"

namespace estafet {

// Counts the references to each page, and finds published pages by prefix. Only HeldPages takes references, so a
// page cannot outlive its holders.
class PagePool {
 public:
  explicit PagePool(int capacity) : capacity_(capacity) {}
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  int capacity() const { return capacity_; }
  int held() const { return held_; }
  // Published pages that nothing references count too: they are evicted on demand.
  int available() const { return capacity_ - held_; }

  // Makes a held, complete page findable. It is never written again. The first page with a hash keeps it.
  void publish(PageId page, const PrefixHash& hash);
  std::optional<PageId> find(const PrefixHash& hash) const;
  void unpublish_all();

 private:
  friend class HeldPages;

  struct Page {
    int references = 0;
    std::optional<PrefixHash> hash;
    std::list<PageId>::iterator place;  // in evictable_, while published and unreferenced
  };

  PageId allocate();
  PageId take_unreferenced();
  void retain(PageId page);
  void release(PageId page);

  int capacity_;
  int held_ = 0;
  std::vector<Page> pages_;  // grows as pages are first used
  std::vector<PageId> free_;
  std::list<PageId> evictable_;  // least recently used first
  std::unordered_map<PrefixHash, PageId, PrefixHash::Hasher> published_;
};

// A page table that holds a reference to each of its pages.
class HeldPages {
 public:
  explicit HeldPages(PagePool& pool, std::span<const PageId> shared = {});
  HeldPages(HeldPages&& other) noexcept : pool_(other.pool_), table_(std::exchange(other.table_, {})) {}
  HeldPages& operator=(HeldPages&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(table_, other.table_);
    return *this;
  }
  ~HeldPages() { clear(); }

  const PageTable& table() const { return table_; }
  int size() const { return count_of(table_); }

  // The pool must have enough available.
  void grow_to(int count);
  void clear();

 private:
  PagePool* pool_;
  PageTable table_;
};

// Lets a copy that runs without the engine's lock outlive the lease or the request that it serves.
using SharedPages = std::shared_ptr<const HeldPages>;

}  // namespace estafet
