#include "engine/masks/mask_table.h"

#include <utility>

namespace estafet {

void MaskTable::open(SequenceId sequence, MaskSource source, std::shared_ptr<MaskPace> pace) {
  const auto [entry, added] = entries_.try_emplace(sequence);
  if (!added) return;
  entry->second = {std::make_shared<MaskSource>(std::move(source)), std::move(pace)};
  maker_.order({sequence, entry->second.source, entry->second.pace});
}

void MaskTable::on_token(SequenceId sequence, TokenId token) {
  const auto entry = entries_.find(sequence);
  if (entry == entries_.end()) return;
  entry->second.source->output.push_back(token);
  maker_.order({sequence, entry->second.source, entry->second.pace});
}

void MaskTable::deliver(SequenceId sequence, TokenMask mask) {
  const auto entry = entries_.find(sequence);
  if (entry == entries_.end()) return;
  entry->second.mask = std::move(mask);
  entry->second.late = false;
}

bool MaskTable::is_ready(SequenceId sequence) const {
  const auto entry = entries_.find(sequence);
  return entry != entries_.end() && entry->second.mask;
}

bool MaskTable::is_likely_in_time(SequenceId sequence) const {
  const auto entry = entries_.find(sequence);
  return entry == entries_.end() || (!entry->second.late && !entry->second.pace->slow);
}

std::optional<TokenMask> MaskTable::take(SequenceId sequence) {
  const auto entry = entries_.find(sequence);
  if (entry == entries_.end()) return std::nullopt;
  entry->second.late = !entry->second.mask;
  return std::exchange(entry->second.mask, std::nullopt);
}

}  // namespace estafet
