#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace estafet::bpe {

struct Piece {
  std::string_view text;
  bool starts_text = false;

  Piece slice(size_t begin, size_t end) const { return {text.substr(begin, end - begin), starts_text && begin == 0}; }
};

// A piece's text is never empty, and lives only during the call.
using OnPiece = std::function<void(Piece)>;

// Cuts text into the words that tokens stay within.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, const OnPiece&)>;

  explicit PreTokenizer(const Json& section);

  // Returns a function that passes each word of its argument to `on_word`. It must not outlive this object.
  OnPiece feeding(OnPiece on_word) const;

 private:
  void add(const Json& config);
  void add_byte_level(const Json& config);
  void add_metaspace(const Json& config);

  std::vector<Step> steps_;
};

}  // namespace estafet::bpe
