#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/bpe/string_list.h"

namespace estafet::bpe {

inline constexpr TokenId kNoToken = -1;

// Spellings to ids and back. The ids may have gaps.
class Vocabulary {
 public:
  Vocabulary(StringList spellings, std::vector<TokenId> ids);

  // kNoToken if there is none.
  TokenId find(std::string_view spelling) const;
  // Empty if there is none.
  std::string_view spelling(TokenId token) const;

  int count() const { return count_; }
  TokenId id_limit() const { return count_of(entry_of_id_); }

 private:
  size_t slot_of(std::string_view spelling) const;

  StringList spellings_;
  std::vector<TokenId> ids_;
  std::vector<int32_t> slots_;  // open addressing: an index into spellings_, or -1
  std::vector<int32_t> entry_of_id_;
  int count_ = 0;
};

}  // namespace estafet::bpe
