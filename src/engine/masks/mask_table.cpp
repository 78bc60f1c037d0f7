#include "engine/masks/mask_table.h"

#include <utility>

namespace estafet {

void MaskTable::open(SequenceId sequence, MaskSource source, std::shared_ptr<MaskPace> pace) {
  const auto [entry, added] = entries_.try_emplace(sequence);
  if (!added) return;
  entry->second = {std::make_shared<MaskSource>(std::move(source)), std::move(pace)};
  maker_.order({sequence, entry->second.source, entry->second.pace});
}

void MaskTable::on_accepted(SequenceId sequence, std::span<const TokenId> tokens) {
  std::vector<TokenId>& output = entries_.at(sequence).source->output;
  output.insert(output.end(), tokens.begin(), tokens.end());
}

void MaskTable::on_token(SequenceId sequence, TokenId token, std::span<const TokenId> guesses, int longest_draft,
                         Duration awaited_for) {
  const Entry& entry = entries_.at(sequence);
  entry.source->output.push_back(token);
  entry.source->guesses.assign(guesses.begin(), guesses.end());
  entry.source->longest_draft = longest_draft;
  entry.source->awaited_for = awaited_for;
  maker_.order({sequence, entry.source, entry.pace});
}

void MaskTable::deliver(SequenceId sequence, std::vector<TokenMask> masks) {
  Entry& entry = entries_.at(sequence);
  entry.masks = std::move(masks);
  entry.late = false;
}

bool MaskTable::is_ready(SequenceId sequence) const {
  const auto entry = entries_.find(sequence);
  return entry != entries_.end() && !entry->second.masks.empty();
}

bool MaskTable::is_likely_in_time(SequenceId sequence) const {
  const auto entry = entries_.find(sequence);
  return entry == entries_.end() || (!entry->second.late && !entry->second.pace->slow);
}

std::vector<TokenMask> MaskTable::take(SequenceId sequence) {
  const auto entry = entries_.find(sequence);
  if (entry == entries_.end()) return {};
  entry->second.late = entry->second.masks.empty();
  return std::exchange(entry->second.masks, {});
}

}  // namespace estafet
