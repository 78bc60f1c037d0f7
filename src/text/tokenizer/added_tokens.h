#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"
#include "text/marked_text.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/word_encoder.h"

namespace estafet::tokenizer {

struct AddedToken {
  TokenId id = kNoToken;
  std::string spelling;  // its content, after the normalizer if it is `normalized`
  bool special = false;
  bool normalized = false;
  bool single_word = false;
  bool strip_left = false;
  bool strip_right = false;
};

// By content.
using AddedTokens = std::map<std::string, AddedToken, std::less<>>;

// Like `tokenizers`, ignores the ids in the file: a token keeps the vocabulary's id, or else takes the next one.
AddedTokens read_added_tokens(const Json& section, const WordEncoder& words, const Normalizer& normalizer);

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  // Looks for those of `tokens`, which must outlive it, whose `normalized` flag is as given.
  AddedTokenFinder(const AddedTokens& tokens, bool normalized);

  // Whether a token counts where it is spelled.
  using Admit = std::function<bool(TokenId token, TextRange place)>;

  bool empty() const { return sorted_.empty(); }

  // In order, appends the ids that it finds to `tokens` and passes the text between them to `on_text`.
  void split(Piece piece, const Admit& admit, std::vector<TokenId>& tokens, const OnPiece& on_text) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t begin, const Admit& admit) const;

  std::vector<const AddedToken*> sorted_;  // by spelling
  std::array<bool, 256> first_bytes_{};
};

}  // namespace estafet::tokenizer
