#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"
#include "text/bpe/merges.h"
#include "text/bpe/vocabulary.h"

namespace estafet::bpe {

struct TokenizerFile;

// The "model" of tokenizer.json: one word to its tokens.
class WordEncoder {
 public:
  // Takes the vocabulary out of `file`.
  WordEncoder(const Json& config, TokenizerFile& file);

  void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const;
  // Without merging its characters.
  void append_characters(std::string_view word, std::vector<TokenId>& tokens) const;

  // The word needs at least this many tokens, if the vocabulary has its characters. Far quicker than merging them.
  size_t fewest_tokens(std::string_view word) const;

  // Whether it is unk_token or a fallback byte, which stand for other text than their spelling.
  bool stands_in_for_text(TokenId token) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Options {
    explicit Options(const Json& config);

    std::optional<std::string> unknown;
    bool fuse_unknown = false;
    bool byte_fallback = false;
    bool ignore_merges = false;
  };

  bool append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const;
  TokenId unknown_token() const;

  Options options_;
  Vocabulary vocabulary_;
  Merges merges_;
  std::array<TokenId, 512> low_characters_{};  // by code point; covers the byte-level alphabet
  std::array<TokenId, 256> fallback_bytes_{};
  // For each two bytes, the longest spelling that has them side by side.
  std::vector<uint32_t> longest_with_pair_;
};

}  // namespace estafet::bpe
