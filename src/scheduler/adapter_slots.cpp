#include "scheduler/adapter_slots.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace estafet {

std::optional<int> AdapterSlots::find(const std::string& adapter, SequenceId sequence, bool contested) const {
  ESTAFET_CHECK(!slots_.empty());
  auto slot = std::ranges::find(slots_, adapter, &Slot::adapter);
  if (contested && (slot == slots_.end() || slot->users == 0 || sequence > slot->turn_end)) return std::nullopt;
  if (slot == slots_.end()) {
    slot = std::ranges::min_element(slots_, {}, [](const Slot& each) { return std::pair(each.users, each.released); });
    if (slot->users > 0) return std::nullopt;
  }
  return static_cast<int>(slot - slots_.begin());
}

bool AdapterSlots::in_use(const std::string& adapter) const {
  const auto slot = std::ranges::find(slots_, adapter, &Slot::adapter);
  return slot != slots_.end() && slot->users > 0;
}

void AdapterSlots::take(int slot, const std::string& adapter, SequenceId latest) {
  Slot& taken = slots_[slot];
  if (taken.adapter != adapter) taken = {adapter};
  if (taken.users++ == 0) taken.turn_end = latest;
}

void AdapterSlots::release(int slot) {
  --slots_[slot].users;
  slots_[slot].released = ++releases_;
}

bool AdapterSlots::start_using(int slot) { return !std::exchange(slots_[slot].loaded, true); }

}  // namespace estafet
