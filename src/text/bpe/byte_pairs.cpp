#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/bpe/byte_alphabet.h"
#include "text/bpe/merges.h"
#include "text/bpe/tokenizer_file.h"
#include "text/bpe/word_encoder.h"

namespace estafet::bpe {
namespace {

struct BytePairOptions {
  explicit BytePairOptions(const Json& config) {
    if (!config.contains("merges")) fail(ErrorKind::kUnsupported, "merges is missing, which BPE needs");
    const auto setting = [&](const char* name) { return config.value(name, Json()); };
    for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
      const Json value = setting(name);
      const bool off = value.is_string() ? value.get<std::string>().empty() : value.is_null() || value == 0;
      if (!off) fail(ErrorKind::kUnsupported, "{} is not supported; it must be null", name);
    }
    if (!setting("unk_token").is_null()) unknown = setting("unk_token").get<std::string>();
    fuse_unknown = setting("fuse_unk") == true;
    byte_fallback = setting("byte_fallback") == true;
    ignore_merges = setting("ignore_merges") == true;
  }

  std::optional<std::string> unknown;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;
};

// Starts from a word's characters, and merges neighbours in the order of a list.
class BytePairEncoder final : public WordEncoder {
 public:
  BytePairEncoder(BytePairOptions options, TokenizerFile& file)
      : WordEncoder(file), options_(std::move(options)), merges_(file.merges, vocabulary()) {
    for (char32_t point = 0; point < low_characters_.size(); ++point) {
      std::string character;
      append_utf8(character, point);
      low_characters_[point] = vocabulary().find(character);
    }
    for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
      fallback_bytes_[byte] = options_.byte_fallback ? vocabulary().find(fallback_spelling(byte)) : kNoToken;
    }
  }

  void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const override {
    if (const TokenId whole = options_.ignore_merges ? vocabulary().find(word) : kNoToken; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
    const size_t start = tokens.size();
    append_characters(word, tokens);
    merges_.apply(tokens, start);
  }

  // As in `tokenizers`, unk_token is written only at the next known character. Without one, unknown ones are dropped.
  void append_characters(std::string_view word, std::vector<TokenId>& tokens) const override {
    bool unknown_waits = false;
    const auto flush_unknown = [&] {
      if (std::exchange(unknown_waits, false)) tokens.push_back(unknown_token());
    };
    while (!word.empty()) {
      const Utf8Character next = decode_utf8(word);
      const std::string_view character = word.substr(0, next.length);
      word.remove_prefix(next.length);
      const TokenId token =
          next.point < low_characters_.size() ? low_characters_[next.point] : vocabulary().find(character);
      if (token != kNoToken) {
        flush_unknown();
        tokens.push_back(token);
      } else if (!append_fallback_bytes(character, tokens) && options_.unknown) {
        if (!options_.fuse_unknown) flush_unknown();
        unknown_waits = true;
      }
    }
    flush_unknown();
  }

  bool stands_in_for_text(TokenId token) const override {
    return vocabulary().spelling(token) == options_.unknown || std::ranges::count(fallback_bytes_, token) > 0;
  }

 private:
  bool append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
    const auto token_of = [&](char byte) { return fallback_bytes_[static_cast<unsigned char>(byte)]; };
    if (std::ranges::count(character, kNoToken, token_of) > 0) return false;
    for (const char byte : character) tokens.push_back(token_of(byte));
    return true;
  }

  TokenId unknown_token() const {
    const TokenId token = vocabulary().find(*options_.unknown);
    if (token == kNoToken) {
      fail(ErrorKind::kInvalid,
           "the text has a character that the tokenizer lacks, and it lacks its unk_token '{}' too", *options_.unknown);
    }
    return token;
  }

  BytePairOptions options_;
  Merges merges_;
  std::array<TokenId, 512> low_characters_{};  // by code point; covers the byte-level alphabet
  std::array<TokenId, 256> fallback_bytes_{};
};

}  // namespace

std::unique_ptr<WordEncoder> make_byte_pair_encoder(const Json& config, TokenizerFile& file) {
  return std::make_unique<BytePairEncoder>(BytePairOptions(config), file);
}

}  // namespace estafet::bpe
