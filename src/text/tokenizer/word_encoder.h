#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"
#include "text/tokenizer/vocabulary.h"

namespace estafet::tokenizer {

struct TokenizerFile;

// The "model" of tokenizer.json: one word to its tokens.
class WordEncoder {
 public:
  // Takes the vocabulary out of `file`.
  explicit WordEncoder(TokenizerFile& file);
  virtual ~WordEncoder() = default;

  virtual void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const = 0;
  // The same, but no token spans two characters.
  virtual void append_characters(std::string_view word, std::vector<TokenId>& tokens) const;

  // The word needs at least this many tokens, if the vocabulary has its characters. Far quicker than finding them.
  virtual size_t fewest_tokens(std::string_view word) const;

  // Whether it is the unknown token or a fallback byte, which stand for other text than their spelling.
  virtual bool stands_in_for_text(TokenId token) const = 0;

  // The id of the first added token that the vocabulary lacks.
  virtual TokenId first_added_id() const { return vocabulary_.count(); }

  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  size_t longest_spelling() const { return longest_spelling_; }

 private:
  Vocabulary vocabulary_;
  size_t longest_spelling_ = 0;
  // For each two bytes, the longest spelling that has them side by side.
  std::vector<uint32_t> longest_with_pair_;
};

// One of the three below, as `config` says.
std::unique_ptr<WordEncoder> make_word_encoder(const Json& config, TokenizerFile& file);

std::unique_ptr<WordEncoder> make_byte_pair_encoder(const Json& config, TokenizerFile& file);
std::unique_ptr<WordEncoder> make_word_piece_encoder(const Json& config, TokenizerFile& file);
std::unique_ptr<WordEncoder> make_unigram_encoder(const Json& config, TokenizerFile& file);

}  // namespace estafet::tokenizer
