#include "text/bpe/vocabulary.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace estafet::bpe {

Vocabulary::Vocabulary(StringList spellings, std::vector<TokenId> ids)
    : spellings_(std::move(spellings)), ids_(std::move(ids)), slots_(std::bit_ceil(2 * ids_.size() + 1), -1) {
  if (ids_.empty()) fail(ErrorKind::kInvalid, "vocab is missing or empty");
  entry_of_id_.resize(std::ranges::max(ids_) + 1, -1);
  for (int entry = 0; entry < count_of(ids_); ++entry) {
    if (std::exchange(slots_[slot_of(spellings_[entry])], entry) < 0) ++count_;
    entry_of_id_[ids_[entry]] = entry;
  }
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = checksum(spelling.data(), spelling.size()) & mask;
  while (slots_[slot] >= 0 && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

TokenId Vocabulary::find(std::string_view spelling) const {
  const int32_t entry = slots_[slot_of(spelling)];
  return entry < 0 ? kNoToken : ids_[entry];
}

std::string_view Vocabulary::spelling(TokenId token) const {
  if (token < 0 || token >= id_limit() || entry_of_id_[token] < 0) return {};
  return spellings_[entry_of_id_[token]];
}

}  // namespace estafet::bpe
