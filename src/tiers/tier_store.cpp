#include "tiers/tier_store.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace estafet {
namespace {

constexpr size_t kKnownEntries = size_t{1} << 17U;
// The pace below which waiting for a disk is not worth it.
constexpr double kLeastBytesPerSecond = 32e6;
constexpr Duration kTimeToOpen = std::chrono::milliseconds(5);
constexpr Duration kTimeToFind = std::chrono::milliseconds(1);

}  // namespace

TierStore::TierStore(const TierOptions& options, TierTaskRunner& runner, BlockJournal& journal)
    : options_(options), runner_(runner), host_(options.host_bytes, journal), reads_(runner, options.patience) {
  disk_tiers_.reserve(options.disks.size());
  for (const std::shared_ptr<Disk>& disk : options.disks) {
    disk_tiers_.push_back({disk, RecentMap<std::monostate>(kKnownEntries)});
    runner.post({.kind = TierTaskKind::kWrite, .work = [disk] { disk->tidy(); }});
  }
}

bool TierStore::lacks(const EntryUse& use) const {
  if (find_in_memory(use.key)) return false;
  if (disk_tiers_.empty()) return host_.would_keep(use);
  return std::ranges::any_of(disk_tiers_, [&](const DiskTier& tier) { return !tier.known.contains(use.key.low); });
}

void TierStore::add(const EntryUse& use, const EntryPtr& entry) {
  host_.put(use, entry);
  for (DiskTier& tier : disk_tiers_) {
    if (!tier.known.contains(use.key.low)) write(tier, use, entry);
  }
}

void TierStore::refresh(std::span<const EntryUse> uses) {
  for (const EntryUse& use : uses) host_.touch(use);
  for (DiskTier& tier : disk_tiers_) {
    std::vector<EntryUse> known;
    for (const EntryUse& use : uses) {
      if (tier.known.contains(use.key.low)) {
        known.push_back(use);
      } else if (const EntryPtr entry = find_in_memory(use.key)) {
        write(tier, use, entry);
      }
    }
    touch(tier, std::move(known));
  }
}

void TierStore::doubt(const EntryKey& key) {
  if (being_written_.contains(key)) return;
  for (DiskTier& tier : disk_tiers_) tier.known.take(key.low);
}

void TierStore::find_boundary(const Survey& survey, const std::function<void(int)>& done) {
  const int in_memory = survey.boundary([this](const EntryKey& key) { return find_in_memory(key) != nullptr; });
  const bool has_all = in_memory == survey.boundary([](const EntryKey& /*key*/) { return true; });
  if (has_all || disk_tiers_.empty() || !reads_.is_open()) return done(in_memory);

  std::unordered_set<EntryKey, EntryKey::Hasher> at_hand;
  for (const EntryKey& key : survey.keys()) {
    if (find_in_memory(key)) at_hand.insert(key);
  }
  const Duration cost = kTimeToFind * survey.chunks();
  auto search = [survey, at_hand = std::move(at_hand), disks = options_.disks] {
    return survey.boundary([&](const EntryKey& key) {
      return at_hand.contains(key) || std::ranges::any_of(disks, [&](const auto& disk) { return disk->contains(key); });
    });
  };
  reads_.run(cost, std::move(search), [this, survey, done, in_memory](int on_disks) {
    const int tokens = std::max(on_disks, in_memory);
    for (const EntryKey& key : survey.keys(tokens)) doubt(key);
    done(tokens);
  });
}

void TierStore::get(const EntryUse& use, const std::function<void(EntryPtr)>& done) {
  if (EntryPtr entry = find_in_memory(use.key)) return done(std::move(entry));
  read(0, use, done);
}

TierStatistics TierStore::statistics() const {
  TierStatistics statistics = statistics_;
  statistics.host_bytes = host_.bytes();
  return statistics;
}

EntryPtr TierStore::find_in_memory(const EntryKey& key) const {
  const auto found = being_written_.find(key);
  return found == being_written_.end() ? host_.find(key) : found->second;
}

// From that tier, or else from a later one.
void TierStore::read(size_t tier, const EntryUse& use, const std::function<void(EntryPtr)>& done) {
  if (tier == disk_tiers_.size() || !reads_.is_open()) {
    if (!use.dispensable) ++statistics_.failed_reads;
    return done(nullptr);
  }
  const auto finish = [this, tier, use, done](const EntryPtr& entry) {
    if (!entry || (options_.strict_arithmetic && entry->arithmetic() != arithmetic_tag(options_.arithmetic))) {
      disk_tiers_[tier].known.take(use.key.low);
      return read(tier + 1, use, done);
    }
    statistics_.read_bytes += use.bytes;
    disk_tiers_[tier].known.put(use.key.low, {});
    host_.put(use, entry);
    done(entry);
  };
  const Duration cost = kTimeToOpen + from_seconds(static_cast<double>(use.bytes) / kLeastBytesPerSecond);
  reads_.run(cost, [disk = disk_tiers_[tier].disk, use] { return disk->read(use); }, finish);
}

void TierStore::write(DiskTier& tier, const EntryUse& use, const EntryPtr& entry) {
  if (!join_backlog(use.bytes)) {
    ++statistics_.failed_writes;
    return;
  }
  tier.known.put(use.key.low, {});
  being_written_.emplace(use.key, entry);
  const auto finish = [this, &tier, use](bool written) {
    leave_backlog(use.bytes);
    being_written_.erase(being_written_.find(use.key));
    if (written) {
      statistics_.written_bytes += use.bytes;
    } else {
      ++statistics_.failed_writes;
      tier.known.take(use.key.low);
    }
  };
  runner_.run(TierTaskKind::kWrite, [disk = tier.disk, use, entry] { return disk->write(use, *entry); }, finish);
}

// What has gone from the disk meanwhile is written again, now or at its next use.
void TierStore::touch(DiskTier& tier, std::vector<EntryUse> uses) {
  std::erase_if(uses, [this](const EntryUse& use) { return being_written_.contains(use.key); });
  const auto bytes = static_cast<int64_t>(std::span(uses).size_bytes());
  if (uses.empty() || !join_backlog(bytes)) return;
  auto touch_all = [disk = tier.disk, uses = std::move(uses)] {
    std::vector<EntryUse> gone = uses;
    std::erase_if(gone, [&](const EntryUse& use) { return disk->touch(use); });
    return gone;
  };
  runner_.run(TierTaskKind::kWrite, std::move(touch_all), [this, &tier, bytes](const std::vector<EntryUse>& gone) {
    leave_backlog(bytes);
    for (const EntryUse& use : gone) {
      tier.known.take(use.key.low);
      if (const EntryPtr entry = host_.find(use.key)) write(tier, use, entry);
    }
  });
}

bool TierStore::join_backlog(int64_t bytes) {
  if (backlog_bytes_ >= std::max(options_.backlog_bytes, options_.host_bytes)) return false;
  backlog_bytes_ += bytes;
  ++statistics_.pending_stores;
  return true;
}

void TierStore::leave_backlog(int64_t bytes) {
  backlog_bytes_ -= bytes;
  --statistics_.pending_stores;
}

}  // namespace estafet
