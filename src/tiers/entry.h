#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/layout.h"
#include "cache/token_chain.h"
#include "transfer/cell_access.h"

namespace estafet {

// Stands for a model, one pool's parts, a salt, and every token up to the entry's end.
using EntryKey = PrefixHash;

// What a tier keeps under one key: a parcel with one pool's rows for a chunk of tokens, or with its state after them.
class Entry {
 public:
  Entry(int64_t bytes, uint64_t arithmetic)
      : data_(std::make_unique_for_overwrite<std::byte[]>(bytes)), size_(bytes), arithmetic_(arithmetic) {}

  std::span<std::byte> bytes() { return {data_.get(), size_}; }
  std::span<const std::byte> bytes() const { return {data_.get(), size_}; }
  uint64_t arithmetic() const { return arithmetic_; }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t size_;
  uint64_t arithmetic_;
};

using EntryPtr = std::shared_ptr<const Entry>;

// For KV that may rest on more than one instruction set or kernel revision.
inline constexpr uint64_t kMixedArithmetic = 0;
uint64_t arithmetic_tag(std::string_view arithmetic);

// One use of an entry.
struct EntryUse {
  EntryKey key;
  int64_t bytes = 0;
  // The lowest is evicted first. It is the request's time less a nanosecond a token, so prompts go from their ends.
  Time rank;
  std::optional<uint64_t> block;  // the block that KV events name it by, if it ends one
  bool dispensable = false;       // it is a drafter's, so a load goes on without it
};

// Cuts a cache into entries that depend on no block size, axis order or number of ranks. An entry has one group of
// parts. The model's parts in a pool are the group of the pool's number. A drafter's are one more, so the model's
// entries are the same with a drafter and without.
class EntryFormat {
 public:
  // `layout` has every part with all its heads.
  EntryFormat(const CacheLayout& layout, std::string_view identity);

  const CacheLayout& layout() const { return *layout_; }
  // Entries end on multiples of this, which divides the block size.
  int chunk_tokens() const { return chunk_tokens_; }
  // The ends of the pool's entries that take a cache from `tokens.begin` to `tokens.end`, counted in chunks.
  Range ends_needed(int pool, Range tokens) const;

  // The groups whose rows are in the pool's pages, a drafter's first.
  std::vector<int> groups_in(int pool) const;
  int pool_of(int group) const { return groups_[group].pool; }

  EntryKey key(int group, const PrefixHash& prefix) const;
  // Of the entry that ends after `end` tokens, whose hash is `prefix`, by a request that came at `time`.
  EntryUse use(int group, const PrefixHash& prefix, int end, Time time) const;
  // Where a sequence's page table has that entry's page, and the entry's cells in it.
  int page_index(int pool, int end) const;
  CellSelection cells(int group, PageId page, int end) const;

 private:
  struct Group {
    int pool = 0;
    std::vector<int> placements;  // by layer, then by name
    PrefixHash digest;
    int64_t bytes = 0;
  };

  bool is_state(int pool) const { return layout_->pools[pool].retention == Retention::kState; }

  const CacheLayout* layout_;
  int chunk_tokens_;
  std::vector<Group> groups_;
};

}  // namespace estafet
