#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "cache/block_journal.h"
#include "tiers/entry.h"

namespace estafet {

// Entries in memory, up to a number of bytes. Those of the lowest rank make room.
class HostTier {
 public:
  HostTier(int64_t capacity, BlockJournal& journal) : capacity_(capacity), journal_(journal) {}

  int64_t bytes() const { return bytes_; }
  // Null if it is not there.
  EntryPtr find(const EntryKey& key) const;
  // False if the entry would be the first to go.
  bool would_keep(const EntryUse& use) const;

  void put(const EntryUse& use, EntryPtr entry);
  // False if it is not there.
  bool touch(const EntryUse& use);

 private:
  using Order = std::multimap<Time, EntryKey>;

  struct Slot {
    EntryPtr entry;
    std::optional<uint64_t> block;
    Order::iterator place;
  };

  void evict_one();

  int64_t capacity_;
  BlockJournal& journal_;
  int64_t bytes_ = 0;
  std::unordered_map<EntryKey, Slot, EntryKey::Hasher> slots_;
  Order order_;
};

}  // namespace estafet
