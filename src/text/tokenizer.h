#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"
#include "text/marked_text.h"

namespace estafet {

struct EncodeOptions {
  bool add_special_tokens = false;
  // By id, the tokens that only `trusted` text can spell. Elsewhere their spellings are ordinary text.
  const std::vector<bool>* control_tokens = nullptr;
  std::span<const TextRange> trusted;
  size_t max_tokens = std::numeric_limits<size_t>::max();
};

// A token's type tells BERT which text of a pair it belongs to.
struct TypedTokens {
  std::vector<TokenId> tokens;
  std::vector<uint8_t> types;
};

// A BPE, WordPiece or Unigram tokenizer, with the same ids as Hugging Face's `tokenizers`. It is immutable, so any
// number of threads may share it, and copies are cheap. Every method accepts any id: one that names no token is an
// ordinary token without text.
class Tokenizer {
 public:
  // The folder's tokenizer.json, or else Kimi's tiktoken.model or BERT's vocab.txt, for load().
  static std::optional<std::filesystem::path> find_file(const std::filesystem::path& folder);

  // Each throws an Error that names the file (or `source`) and the component at fault.
  static Tokenizer load(const std::filesystem::path& file);
  static Tokenizer parse(std::string_view json, std::string_view source = "tokenizer.json");
  static Tokenizer from_gguf(const Json& metadata, std::string_view source);

  // Added tokens in the text are always recognised; `add_special_tokens` applies the post-processor.
  // Bytes that are not UTF-8 are read as U+FFFD.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  // Gives nothing, and stops early, if the text has more than `max_tokens`.
  std::optional<std::vector<TokenId>> encode_within(std::string_view text, const EncodeOptions& options) const;

  // Two encoded texts, with the special tokens of a pair.
  TypedTokens join_pair(std::span<const TokenId> first, std::span<const TokenId> second) const;

  // Always valid UTF-8.
  std::string decode(std::span<const TokenId> tokens, bool skip_special) const;

  // What the token adds in the middle of a text. It may be part of a character.
  std::string_view token_bytes(TokenId token) const;
  // What it adds as the first token of a text, where some decoders drop a space.
  std::string first_token_bytes(TokenId token) const;
  // As the vocabulary writes it, such as "Ġthe" or "<0x0A>". Valid UTF-8.
  std::string_view token_spelling(TokenId token) const;
  bool is_special(TokenId token) const;
  // Whether it is a byte-fallback token such as "<0x0A>".
  bool is_fallback_byte(TokenId token) const;
  std::optional<TokenId> find_token(std::string_view spelling) const;

  // Each with the text that spells it.
  std::vector<std::pair<TokenId, std::string_view>> added_tokens() const;

  // One past the highest id, added tokens included.
  int vocabulary_size() const;

  // The ids that `add_special_tokens` puts before and after the text, such as BOS.
  std::span<const TokenId> prefix_tokens() const;
  std::span<const TokenId> suffix_tokens() const;

  // The longest token. A text of more than n times as many bytes needs more than n tokens, unless the tokenizer
  // shrinks or drops most of it.
  size_t max_token_bytes() const;

 private:
  struct Pipeline;
  class Encoding;

  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline);

  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace estafet
