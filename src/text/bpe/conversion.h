#pragma once

#include <span>
#include <string_view>

#include "base/types.h"
#include "text/bpe/tokenizer_file.h"

// Parts of the tokenizer.json that a tokenizer in another format stands for.
namespace estafet::bpe {

struct WordRules {
  std::string_view pattern;  // empty for GPT-2's
  bool single_digits = false;
  bool composes = false;
  bool whole_words = false;  // a word of the vocabulary skips the merges
};

// Writes the normalizer, the pre-tokenizer, the model's settings and the decoder.
void describe_byte_level(const WordRules& rules, TokenizerFile& file);

struct ScoredToken {
  TokenId id = 0;
  double score = 0;
};

// SentencePiece and tiktoken list no merges: they join the two neighbours that spell the token with the best score. So
// each way of cutting one of `tokens` into two of the file's is a merge. Throws Error.
void derive_merges(std::span<const ScoredToken> tokens, TokenizerFile& file);

}  // namespace estafet::bpe
