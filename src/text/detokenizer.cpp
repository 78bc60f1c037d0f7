#include "text/detokenizer.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.h"

namespace estafet {

Detokenizer::Detokenizer(Tokenizer tokenizer, std::span<const TokenId> prompt, bool skip_special,
                         std::vector<TokenId> kept)
    : tokenizer_(std::move(tokenizer)), skip_special_(skip_special), kept_(std::move(kept)) {
  // Only the last few tokens with text matter: an unfinished character has at most three bytes.
  size_t start = prompt.size();
  for (int wanted = 4; start > 0 && wanted > 0;) {
    if (has_text(prompt[--start])) --wanted;
  }
  for (const TokenId token : prompt.subspan(start)) push(token);
}

bool Detokenizer::has_text(TokenId token) const {
  const bool skipped = skip_special_ && tokenizer_.is_special(token) && std::ranges::count(kept_, token) == 0;
  return !skipped && !tokenizer_.token_bytes(token).empty();
}

std::string Detokenizer::push(TokenId token) {
  if (!has_text(token)) return {};
  const bool fallback = tokenizer_.is_fallback_byte(token);
  std::string text = pending_from_fallback_ && !fallback ? finish() : std::string();
  pending_from_fallback_ = fallback;
  if (std::exchange(started_, true)) {
    pending_ += tokenizer_.token_bytes(token);
  } else {
    pending_ += tokenizer_.first_token_bytes(token);
  }
  text += drain(/*final=*/false);
  return text;
}

std::string Detokenizer::finish() { return drain(/*final=*/true); }

std::string Detokenizer::drain(bool final) {
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Utf8Character character = decode_utf8(rest);
    if (character.truncated && !final) break;
    append_utf8(text, character.point);
    // As in `tokenizers`, each stray fallback byte gets a U+FFFD of its own.
    rest.remove_prefix(pending_from_fallback_ && !character.valid ? 1 : character.length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

}  // namespace estafet
