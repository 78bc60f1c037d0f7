#include "text/tokenizer/word_encoder.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer_file.h"

namespace estafet::tokenizer {
namespace {

constexpr size_t kBytePairs = size_t{1} << 16U;

size_t byte_pair_ending_at(std::string_view text, size_t at) {
  return (size_t{static_cast<unsigned char>(text[at - 1])} << 8U) | static_cast<unsigned char>(text[at]);
}

// Early files have no type.
std::string model_type(const Json& config) {
  if (config.contains("type")) return component_type(config);
  if (config.contains("max_input_chars_per_word")) return "WordPiece";
  return config.contains("unk_id") ? "Unigram" : "BPE";
}

}  // namespace

WordEncoder::WordEncoder(TokenizerFile& file)
    : vocabulary_(std::move(file.spellings), std::move(file.ids)), longest_with_pair_(kBytePairs, 1) {
  for (TokenId token = 0; token < vocabulary_.id_limit(); ++token) {
    const std::string_view spelling = vocabulary_.spelling(token);
    longest_spelling_ = std::max(longest_spelling_, spelling.size());
    for (size_t at = 1; at < spelling.size(); ++at) {
      uint32_t& longest = longest_with_pair_[byte_pair_ending_at(spelling, at)];
      longest = std::max(longest, static_cast<uint32_t>(spelling.size()));
    }
  }
}

void WordEncoder::append_characters(std::string_view word, std::vector<TokenId>& tokens) const {
  while (!word.empty()) {
    const size_t length = decode_utf8(word).length;
    append_tokens(word.substr(0, length), tokens);
    word.remove_prefix(length);
  }
}

// A byte of a token of n bytes counts as 1/n of a token. That n is at most the length of the longest spelling that
// holds the byte and one of its neighbours, so the sum is a lower bound.
size_t WordEncoder::fewest_tokens(std::string_view word) const {
  double shares = 0;
  uint32_t with_previous = 1;
  for (size_t at = 1; at < word.size(); ++at) {
    const uint32_t with_next = longest_with_pair_[byte_pair_ending_at(word, at)];
    shares += 1.0 / std::max(std::exchange(with_previous, with_next), with_next);
  }
  return static_cast<size_t>(shares);
}

std::unique_ptr<WordEncoder> make_word_encoder(const Json& config, TokenizerFile& file) {
  const std::string type = model_type(config);
  if (type == "BPE") return make_byte_pair_encoder(config, file);
  if (type == "WordPiece") return make_word_piece_encoder(config, file);
  if (type == "Unigram") return make_unigram_encoder(config, file);
  refuse_component(config, "BPE, WordPiece and Unigram");
}

}  // namespace estafet::tokenizer
