#pragma once

#include <span>
#include <string_view>

#include "base/types.h"
#include "text/bpe/tokenizer_file.h"

// Parts of the tokenizer.json that a tokenizer in another format stands for.
namespace estafet::bpe {

struct WordRules {
  std::string_view pattern;                        // empty for GPT-2's
  std::span<const std::string_view> first_cuts{};  // patterns that split the text before it
  bool single_digits = false;
  bool composes = false;
  bool whole_words = false;  // a word of the vocabulary skips the merges
};

// Writes the normalizer, the pre-tokenizer, the model's settings and the decoder.
void describe_byte_level(const WordRules& rules, TokenizerFile& file);

// The pattern of Kimi's Python class.
inline constexpr std::string_view kKimiWords =
    R"(\p{Han}+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct ScoredToken {
  TokenId id = 0;
  double score = 0;
};

// SentencePiece and tiktoken list no merges: they join the two neighbours that spell the token with the best score. So
// each way of cutting one of `tokens` into two of the file's is a merge. Throws Error.
void derive_merges(std::span<const ScoredToken> tokens, TokenizerFile& file);

}  // namespace estafet::bpe
