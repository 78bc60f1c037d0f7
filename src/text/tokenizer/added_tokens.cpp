#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/json.h"
#include "text/tokenizer/unicode.h"

namespace estafet::tokenizer {

AddedTokens read_added_tokens(const Json& section, const WordEncoder& words, const Normalizer& normalizer) {
  AddedTokens tokens;
  TokenId next_id = words.first_added_id();
  for (const Json& config : section) {
    const auto content = config.at("content").get<std::string>();
    if (content.empty()) continue;
    AddedToken& token = tokens[content];
    if (token.id == kNoToken) token.id = words.vocabulary().find(content);
    if (token.id == kNoToken) token.id = next_id;
    next_id = std::max(next_id, token.id + 1);
    token.special = token.special || config.value("special", false);
    token.normalized = config.value("normalized", !token.special);
    token.single_word = config.value("single_word", false);
    token.strip_left = config.value("lstrip", false);
    token.strip_right = config.value("rstrip", false);
    token.spelling = token.normalized ? normalizer.apply(content) : content;
  }
  return tokens;
}

AddedTokenFinder::AddedTokenFinder(const AddedTokens& tokens, bool normalized) {
  for (const auto& [content, token] : tokens) {
    if (token.normalized != normalized || token.spelling.empty()) continue;
    sorted_.push_back(&token);
    first_bytes_[static_cast<unsigned char>(token.spelling[0])] = true;
  }
  std::ranges::stable_sort(sorted_, {}, &AddedToken::spelling);
}

// Narrows the sorted tokens one byte at a time, like a walk down a trie.
const AddedToken* AddedTokenFinder::longest_at(std::string_view text, size_t begin, const Admit& admit) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken* const> candidates = sorted_;
  text.remove_prefix(begin);
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte_at = [at](const AddedToken* token) {
      return at < token->spelling.size() ? static_cast<unsigned char>(token->spelling[at]) : -1;
    };
    candidates = std::ranges::equal_range(candidates, int{static_cast<unsigned char>(text[at])}, {}, byte_at);
    if (candidates.empty()) break;
    const AddedToken* shortest = candidates.front();
    if (shortest->spelling.size() == at + 1 && admit(shortest->id, {begin, begin + at + 1})) longest = shortest;
  }
  return longest;
}

void AddedTokenFinder::split(Piece piece, const Admit& admit, std::vector<TokenId>& tokens,
                             const OnPiece& on_text) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t spaces_end = 0;  // remembered, so that no run of spaces is scanned twice
  for (size_t at = 0; at < text.size();) {
    const bool possible = first_bytes_[static_cast<unsigned char>(text[at])];
    const AddedToken* token = possible ? longest_at(text, at, admit) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = std::exchange(at, at + token->spelling.size());
    const bool in_word = token->single_word && (ends_with_word_character(text.substr(0, begin)) ||
                                                starts_with_word_character(text.substr(at)));
    if (in_word) continue;
    if (token->strip_left) begin = done + trim_end(text.substr(done, std::max(begin, done) - done)).size();
    if (token->strip_right && at > spaces_end) spaces_end = text.size() - trim_start(text.substr(at)).size();
    if (done < begin) on_text(piece.slice(done, begin));
    done = token->strip_right ? spaces_end : at;
    if (begin < done) tokens.push_back(token->id);
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

}  // namespace estafet::tokenizer
