#pragma once

#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/types.h"
#include "text/bpe/string_list.h"

namespace estafet::bpe {

inline constexpr TokenId kMaxVocabularySize = 1 << 22;

// A parsed tokenizer.json. Its two large tables are kept out of the tree, where they would be slow to build.
struct TokenizerFile {
  TokenizerFile() = default;
  // Throws Error.
  explicit TokenizerFile(std::string_view json);

  // Two tokens with a space between. Throws Error.
  void add_merge_line(std::string_view line);

  Json tree;  // model.vocab and model.merges are empty
  StringList spellings;
  std::vector<TokenId> ids;    // of each spelling
  std::vector<double> scores;  // of each spelling, in a Unigram model
  StringList merges;           // left, right, left, right...
};

}  // namespace estafet::bpe
