#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/recent_map.h"
#include "tiers/disk.h"
#include "tiers/host_tier.h"
#include "tiers/options.h"
#include "tiers/read_queue.h"
#include "tiers/statistics.h"
#include "tiers/survey.h"

namespace estafet {

// The host tier with the disks behind it, as one store of entries. It is used with the engine locked, and leaves all
// I/O to tasks. A callback may come before its call returns.
class TierStore {
 public:
  TierStore(const TierOptions& options, TierTaskRunner& runner, BlockJournal& journal);

  // Whether add() would have a place for an entry that is not in memory.
  bool lacks(const EntryUse& use) const;
  // Into the host tier, and through to every disk that is not known to have it.
  void add(const EntryUse& use, const EntryPtr& entry);
  // Gives entries their new ranks, and disks what they lack of those in memory.
  void refresh(std::span<const EntryUse> uses);
  // Whatever was known of the entry's files may be wrong.
  void doubt(const EntryKey& key);

  void find_boundary(const Survey& survey, const std::function<void(int)>& done);
  // Null if no tier has it.
  void get(const EntryUse& use, const std::function<void(EntryPtr)>& done);

  TierStatistics statistics() const;

 private:
  // A disk, and the entries that were lately read there or sent there.
  struct DiskTier {
    std::shared_ptr<Disk> disk;
    RecentMap<std::monostate> known;
  };

  EntryPtr find_in_memory(const EntryKey& key) const;
  void read(size_t tier, const EntryUse& use, const std::function<void(EntryPtr)>& done);
  void write(DiskTier& tier, const EntryUse& use, const EntryPtr& entry);
  void touch(DiskTier& tier, std::vector<EntryUse> uses);
  bool join_backlog(int64_t bytes);
  void leave_backlog(int64_t bytes);

  const TierOptions& options_;
  TierTaskRunner& runner_;
  HostTier host_;
  std::vector<DiskTier> disk_tiers_;
  ReadQueue reads_;
  std::unordered_multimap<EntryKey, EntryPtr, EntryKey::Hasher> being_written_;
  int64_t backlog_bytes_ = 0;
  TierStatistics statistics_;
};

}  // namespace estafet
