#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "backend/batch.h"
#include "cache/copy_run.h"
#include "cache/layout.h"

// What every device's cache checks before it touches its memory. Each aborts on a broken invariant.
namespace estafet {

// That this side of the runs lies in the cache.
void check_sources(const CacheLayout& layout, std::span<const CopyRun> runs);
void check_destinations(const CacheLayout& layout, std::span<const CopyRun> runs);
void check_destinations(const CacheLayout& layout, std::span<const ZeroRun> runs);

// That the entry has every page of the pool that a step will touch. Those before `first_page` are taken on trust.
void check_pages(const CacheLayout& layout, int pool, const BatchEntry& entry, int first_page = 0);

// Finds the parts of a layout, which must outlive it.
class PartIndex {
 public:
  explicit PartIndex(const CacheLayout& layout);

  const Placement& at(int layer, std::string_view name) const;

 private:
  std::map<int, std::vector<const Placement*>> layers_;
};

}  // namespace estafet
