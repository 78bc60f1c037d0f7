#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace estafet::bpe {

// SentencePiece's precompiled normalizer: a double-array trie from some characters to the text that replaces them.
class CharacterMap {
 public:
  // Throws Error.
  explicit CharacterMap(std::string_view bytes);

  std::string apply(std::string_view text) const;

 private:
  std::optional<std::string_view> find_shortest_prefix(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& result) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends with a zero
};

}  // namespace estafet::bpe
