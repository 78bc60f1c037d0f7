#include "engine/masks/mask_maker.h"

#include <optional>
#include <span>
#include <utility>

namespace estafet {
namespace {

bool mask_allows(const TokenMask& mask, TokenId token) {
  const size_t word = token / kMaskWordBits;
  return mask.empty() || (word < mask.size() && ((mask[word] >> (token % kMaskWordBits)) & 1U) != 0);
}

}  // namespace

MadeMasks make_masks(const MaskSource& source, const std::function<bool()>& has_time) {
  Constraint& constraint = *source.constraint;
  MadeMasks made;
  made.masks.push_back(constraint.next_tokens(source.output));
  std::span<const TokenId> guesses = source.guesses;
  while (source.longest_draft > 0) {
    // It learns from the last mask too.
    const std::optional<TokenId> likely = constraint.likely_token(made.masks.back());
    if (count_of(made.draft) == source.longest_draft || !has_time()) break;
    if (!guesses.empty() && !mask_allows(made.masks.back(), guesses.front())) guesses = {};
    const std::optional<TokenId> token = guesses.empty() ? likely : guesses.front();
    std::optional<TokenMask> mask = token ? constraint.suppose(*token) : std::nullopt;
    if (!mask) break;
    if (token == likely && made.foreseen == count_of(made.draft)) ++made.foreseen;
    made.draft.push_back(*token);
    made.masks.push_back(std::move(*mask));
    if (!guesses.empty()) guesses = guesses.subspan(1);
  }
  return made;
}

}  // namespace estafet
