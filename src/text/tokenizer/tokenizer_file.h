#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/types.h"
#include "text/tokenizer/vocabulary.h"

namespace estafet::tokenizer {

inline constexpr TokenId kMaxVocabularySize = 1 << 22;
// For tokenizer_config.json and its like. They have a member for each added token, and some models add thousands.
inline constexpr JsonLimits kConfigLimits{.max_object_members = 1 << 15};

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

// The components of a section in order: none for null, and the members of a Sequence, which it lists under `list_key`.
std::vector<const Json*> flatten_sequence(const Json& section, const char* list_key);

std::string component_type(const Json& component);

[[noreturn]] void refuse_component(const Json& component, std::string_view supported);

// SentencePiece's way to write spaces, shared by a pre-tokenizer and a decoder.
struct Metaspace {
  explicit Metaspace(const Json& config);

  std::string replacement;
  bool prepend_to_first;
  bool prepend_to_others;
  bool split;
};

}  // namespace estafet::tokenizer
