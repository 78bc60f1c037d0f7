#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "text/tokenizer.h"

namespace estafet {

// Turns tokens into text one at a time, in constant time each. Every piece is valid UTF-8, and the pieces joined are
// what Tokenizer::decode gives for the prompt and the tokens, less the prompt's complete characters.
class Detokenizer {
 public:
  // The prompt, which may be empty, decides whether a leading space is kept. It is not retained.
  // The special tokens in `kept` are never skipped.
  Detokenizer(Tokenizer tokenizer, std::span<const TokenId> prompt, bool skip_special, std::vector<TokenId> kept = {});

  // The characters that `token` completes, which may be none.
  std::string push(TokenId token);

  // U+FFFD if the last token ended inside a character, else nothing.
  std::string finish();

 private:
  bool has_text(TokenId token) const;
  std::string drain(bool final);

  Tokenizer tokenizer_;
  bool skip_special_;
  std::vector<TokenId> kept_;
  bool started_ = false;
  // The start of a character, and whether byte-fallback tokens wrote it.
  std::string pending_;
  bool pending_from_fallback_ = false;
};

}  // namespace estafet
