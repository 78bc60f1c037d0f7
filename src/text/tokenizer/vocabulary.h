#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace estafet::tokenizer {

// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(bytes_.size());
  }

  size_t size() const { return offsets_.size() - 1; }

  std::string_view operator[](size_t index) const {
    return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

 private:
  std::string bytes_;
  std::vector<size_t> offsets_{0};
};

inline constexpr TokenId kNoToken = -1;

// Spellings to ids and back. The ids may have gaps.
class Vocabulary {
 public:
  Vocabulary(StringList spellings, std::vector<TokenId> ids);

  // kNoToken if there is none.
  TokenId find(std::string_view spelling) const;
  // Empty if there is none.
  std::string_view spelling(TokenId token) const;

  // The number of distinct spellings.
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

// A vocabulary spells raw bytes in one of two ways. The first is GPT-2's printable character for each byte.
void append_byte_level(std::string& spelling, std::string_view bytes);
// Nothing if a character stands for no byte.
std::optional<std::string> from_byte_level(std::string_view spelling);

// The second is SentencePiece's "<0x0A>".
std::string fallback_spelling(unsigned char byte);
std::optional<char> from_fallback_spelling(std::string_view spelling);

}  // namespace estafet::tokenizer
