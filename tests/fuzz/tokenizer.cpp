#include "text/tokenizer.h"

#include "base/utf8.h"
#include "fuzzing.h"

namespace estafet {

// A tokenizer.json, and a text for it.
void fuzz(std::string_view input) {
  const Tokenizer tokenizer = Tokenizer::parse(take_piece(input));
  const std::vector<TokenId> tokens = tokenizer.encode(input, /*add_special_tokens=*/true);
  for (const TokenId token : tokens) ESTAFET_CHECK(0 <= token && token < tokenizer.vocabulary_size());
  const std::string text = tokenizer.decode(tokens, /*skip_special=*/false);
  ESTAFET_CHECK(text == to_valid_utf8(text));
}

}  // namespace estafet
