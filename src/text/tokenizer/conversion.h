#pragma once

#include <span>
#include <string_view>

#include "base/types.h"
#include "text/tokenizer/tokenizer_file.h"

// Converts a tokenizer in another format to the tokenizer.json that it stands for.
namespace estafet::tokenizer {

// Kimi's tiktoken.model, and BERT's vocab.txt. `config` is tokenizer_config.json, and `added_ids` is
// added_tokens.json. Both throw Error.
TokenizerFile read_tiktoken_file(std::string_view lines, const Json& config);
TokenizerFile read_bert_vocabulary(std::string_view lines, const Json& config, const Json& added_ids);

// How a byte-level tokenizer cuts text into words.
struct WordRules {
  std::string_view pattern;                        // empty for GPT-2's
  std::span<const std::string_view> first_cuts{};  // patterns that split the text before it
  bool single_digits = false;
  bool composes = false;     // normalizes to NFC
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

}  // namespace estafet::tokenizer
