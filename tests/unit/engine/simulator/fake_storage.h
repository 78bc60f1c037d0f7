#pragma once

#include <algorithm>
#include <iterator>
#include <list>
#include <map>
#include <utility>

#include "engine/simulator/dice.h"
#include "tiers/disk.h"
#include "tiers/tier_task.h"

namespace estafet {

struct FakeDisk final : Disk {
  bool contains(const EntryKey& key) override { return entries.contains(key.low); }
  bool touch(const EntryUse& use) override { return contains(use.key); }
  void tidy() override {}

  EntryPtr read(const EntryUse& use) override {
    EntryPtr entry = entries[use.key.low];
    if (!entry) entries.erase(use.key.low);
    return entry;
  }

  bool write(const EntryUse& use, const Entry& entry) override {
    if (is_full) return false;
    auto copy = std::make_shared<Entry>(use.bytes, entry.arithmetic());
    std::ranges::copy(entry.bytes(), copy->bytes().begin());
    entries[use.key.low] = std::move(copy);
    written.push_back(use.key.low);
    return true;
  }

  void spoil_one(Dice& dice) {
    if (entries.empty()) return;
    const auto entry = std::next(entries.begin(), dice.between(0, count_of(entries) - 1));
    entry->second = nullptr;
    if (dice.one_in(2)) entries.erase(entry);
  }

  std::map<uint64_t, EntryPtr> entries;  // null for one that is damaged
  std::vector<uint64_t> written;
  bool is_full = false;
  bool hangs = false;  // for whoever runs the tasks
};

// Runs tasks when told to, in any order that threads could.
class FakeTierRunner final : public TierTaskRunner {
 public:
  FakeTierRunner(EngineLock lock, Dice& dice, const Time& now) : lock_(std::move(lock)), dice_(dice), now_(now) {}

  void post(TierTask task) override {
    const Time due = now_ + (task.kind == TierTaskKind::kTick ? kTierTaskTick : Duration());
    waiting_.emplace_back(due, std::move(task));
  }

  void close() override { waiting_.clear(); }

  // False if none can run.
  bool run_one(bool disk_hangs) {
    auto chosen = waiting_.end();
    int candidates = 0;
    bool behind_a_copy = false;
    for (auto entry = waiting_.begin(); entry != waiting_.end() && candidates < 8; ++entry) {
      const TierTaskKind kind = entry->second.kind;
      if (entry->first > now_ || (disk_hangs && (kind == TierTaskKind::kRead || kind == TierTaskKind::kWrite))) {
        continue;
      }
      if (kind == TierTaskKind::kOutOfPages && std::exchange(behind_a_copy, true)) continue;
      if (dice_.one_in(++candidates)) chosen = entry;
    }
    if (candidates == 0) return false;
    const TierTask task = std::move(chosen->second);
    waiting_.erase(chosen);
    if (task.work) task.work();
    if (task.finish) lock_(task.finish);
    return true;
  }

 private:
  EngineLock lock_;
  Dice& dice_;
  const Time& now_;
  std::list<std::pair<Time, TierTask>> waiting_;
};

}  // namespace estafet
