#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"

// The stages of tokenizer.json around its model, in the order in which they run. Each is built from its own section
// of the file, which may be null, and throws an Error for a component that is not supported.
namespace estafet::tokenizer {

// Rewrites text before it is split.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view stretch, bool is_first, bool is_last)>;

  explicit Normalizer(const Json& section);

  // A text may come in several stretches. A step that changes its start or its end touches only the first or the last.
  std::string apply(std::string_view stretch, bool is_first = true, bool is_last = true) const;
  // Whether a Strip step takes white space from the start of `text`.
  bool strips_start_of(std::string_view text) const;

 private:
  std::vector<Step> steps_;
  bool strips_left_ = false;
};

// Some text on its way through the pre-tokenizer.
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

// The special tokens around a single text, and around a pair.
struct PostProcessor {
  // One of the two texts, or else a special token.
  struct PairItem {
    int text = -1;  // 0 or 1, or -1 for the token
    TokenId token = 0;
    uint8_t type = 0;
  };

  explicit PostProcessor(const Json& section);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::vector<PairItem> pair{{.text = 0}, {.text = 1, .type = 1}};
};

struct DecodedToken {
  std::string bytes;
  bool first = false;  // whether it starts the text
  bool fallback_byte = false;
};

// From a token's spelling to its bytes. Only decoders that treat each token on its own are accepted, which is what
// makes streaming exact.
class Decoder {
 public:
  using Step = std::function<void(DecodedToken&)>;

  explicit Decoder(const Json& section);

  DecodedToken decode(std::string_view spelling, bool first) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace estafet::tokenizer
