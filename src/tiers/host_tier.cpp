#include "tiers/host_tier.h"

#include <utility>

namespace estafet {

EntryPtr HostTier::find(const EntryKey& key) const {
  const auto found = slots_.find(key);
  return found == slots_.end() ? nullptr : found->second.entry;
}

bool HostTier::would_keep(const EntryUse& use) const {
  return use.bytes <= capacity_ && (bytes_ + use.bytes <= capacity_ || order_.begin()->first < use.rank);
}

void HostTier::put(const EntryUse& use, EntryPtr entry) {
  if (touch(use) || !would_keep(use)) return;
  bytes_ += use.bytes;
  slots_.emplace(use.key, Slot{std::move(entry), use.block, order_.emplace(use.rank, use.key)});
  if (use.block) journal_.on_host_block(*use.block, BlockEvent::Kind::kStored);
  while (bytes_ > capacity_) evict_one();
}

bool HostTier::touch(const EntryUse& use) {
  const auto found = slots_.find(use.key);
  if (found == slots_.end()) return false;
  if (Order::iterator& place = found->second.place; place->first < use.rank) {
    order_.erase(std::exchange(place, order_.emplace(use.rank, use.key)));
  }
  return true;
}

void HostTier::evict_one() {
  const Slot slot = std::move(slots_.extract(order_.begin()->second).mapped());
  order_.erase(slot.place);
  bytes_ -= std::ssize(slot.entry->bytes());
  if (slot.block) journal_.on_host_block(*slot.block, BlockEvent::Kind::kRemoved);
}

}  // namespace estafet
