#include "text/bpe/word_encoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/bpe/byte_alphabet.h"
#include "text/bpe/components.h"
#include "text/bpe/tokenizer_file.h"

namespace estafet::bpe {
namespace {

constexpr size_t kBytePairs = size_t{1} << 16U;

size_t byte_pair_ending_at(std::string_view text, size_t at) {
  return (size_t{static_cast<unsigned char>(text[at - 1])} << 8U) | static_cast<unsigned char>(text[at]);
}

}  // namespace

WordEncoder::Options::Options(const Json& config) {
  // Early files have no type.
  if (config.contains("type") && component_type(config) != "BPE") refuse_component(config, "BPE");
  if (!config.contains("merges")) fail(ErrorKind::kUnsupported, "merges is missing; Estafet reads only BPE");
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

WordEncoder::WordEncoder(const Json& config, TokenizerFile& file)
    : options_(config), vocabulary_(std::move(file.spellings), std::move(file.ids)), merges_(file.merges, vocabulary_) {
  for (char32_t point = 0; point < low_characters_.size(); ++point) {
    std::string character;
    append_utf8(character, point);
    low_characters_[point] = vocabulary_.find(character);
  }
  for (size_t byte = 0; byte < fallback_bytes_.size(); ++byte) {
    fallback_bytes_[byte] = options_.byte_fallback ? vocabulary_.find(fallback_spelling(byte)) : kNoToken;
  }
  longest_with_pair_.assign(kBytePairs, 1);
  for (TokenId token = 0; token < vocabulary_.id_limit(); ++token) {
    const std::string_view spelling = vocabulary_.spelling(token);
    for (size_t at = 1; at < spelling.size(); ++at) {
      uint32_t& longest = longest_with_pair_[byte_pair_ending_at(spelling, at)];
      longest = std::max(longest, static_cast<uint32_t>(spelling.size()));
    }
  }
}

// Each byte is a share of its token, which is no longer than the longest that holds the byte and a neighbour.
size_t WordEncoder::fewest_tokens(std::string_view word) const {
  double shares = 0;
  uint32_t with_previous = 1;
  for (size_t at = 1; at < word.size(); ++at) {
    const uint32_t with_next = longest_with_pair_[byte_pair_ending_at(word, at)];
    shares += 1.0 / std::max(std::exchange(with_previous, with_next), with_next);
  }
  return static_cast<size_t>(shares);
}

void WordEncoder::append_tokens(std::string_view word, std::vector<TokenId>& tokens) const {
  if (const TokenId whole = options_.ignore_merges ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
    tokens.push_back(whole);
    return;
  }
  const size_t start = tokens.size();
  append_characters(word, tokens);
  merges_.apply(tokens, start);
}

// As in `tokenizers`, unk_token is written only at the next known character. Without one, unknown ones are dropped.
void WordEncoder::append_characters(std::string_view word, std::vector<TokenId>& tokens) const {
  bool unknown_waits = false;
  const auto flush_unknown = [&] {
    if (std::exchange(unknown_waits, false)) tokens.push_back(unknown_token());
  };
  while (!word.empty()) {
    const Utf8Character next = decode_utf8(word);
    const std::string_view character = word.substr(0, next.length);
    word.remove_prefix(next.length);
    const TokenId token =
        next.point < low_characters_.size() ? low_characters_[next.point] : vocabulary_.find(character);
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

bool WordEncoder::append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
  const auto token_of = [&](char byte) { return fallback_bytes_[static_cast<unsigned char>(byte)]; };
  if (std::ranges::count(character, kNoToken, token_of) > 0) return false;
  for (const char byte : character) tokens.push_back(token_of(byte));
  return true;
}

bool WordEncoder::stands_in_for_text(TokenId token) const {
  return vocabulary_.spelling(token) == options_.unknown || std::ranges::count(fallback_bytes_, token) > 0;
}

TokenId WordEncoder::unknown_token() const {
  const TokenId token = vocabulary_.find(*options_.unknown);
  if (token == kNoToken) {
    fail(ErrorKind::kInvalid, "the text has a character that the tokenizer lacks, and it lacks its unk_token '{}' too",
         *options_.unknown);
  }
  return token;
}

}  // namespace estafet::bpe
