#include <string>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/word_encoder.h"

namespace estafet::tokenizer {
namespace {

// Takes the longest piece that starts the rest of a word, again and again. A word that cannot be finished is unknown.
class WordPieceEncoder final : public WordEncoder {
 public:
  WordPieceEncoder(const Json& config, TokenizerFile& file)
      : WordEncoder(file),
        prefix_(config.value("continuing_subword_prefix", "##")),
        most_characters_(config.value("max_input_chars_per_word", size_t{100})) {
    const std::string unknown = config.value("unk_token", "[UNK]");
    unknown_ = vocabulary().find(unknown);
    if (unknown_ == kNoToken) fail(ErrorKind::kInvalid, "vocab lacks its unk_token '{}'", unknown);
  }

  void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const override {
    const size_t start = tokens.size();
    const bool too_long = word.size() > most_characters_ && count_characters(word) > most_characters_;
    if (!too_long && append_pieces(word, tokens)) return;
    tokens.resize(start);
    tokens.push_back(unknown_);
  }

  // However long it is, a word may be one unknown token.
  size_t fewest_tokens(std::string_view /*word*/) const override { return 1; }

  bool stands_in_for_text(TokenId token) const override { return token == unknown_; }

 private:
  bool append_pieces(std::string_view word, std::vector<TokenId>& tokens) const {
    std::string continued;
    for (size_t done = 0; done < word.size();) {
      const size_t marked = done > 0 ? prefix_.size() : 0;
      std::string_view piece = word.substr(done, longest_spelling() + 1);
      if (done > 0) piece = continued.assign(prefix_).append(piece);
      // One that ends inside a character is in no vocabulary.
      TokenId token = vocabulary().find(piece);
      while (token == kNoToken && piece.size() > marked + 1) {
        piece.remove_suffix(1);
        token = vocabulary().find(piece);
      }
      if (token == kNoToken) return false;
      tokens.push_back(token);
      done += piece.size() - marked;
    }
    return true;
  }

  std::string prefix_;
  size_t most_characters_;
  TokenId unknown_ = kNoToken;
};

}  // namespace

std::unique_ptr<WordEncoder> make_word_piece_encoder(const Json& config, TokenizerFile& file) {
  return std::make_unique<WordPieceEncoder>(config, file);
}

}  // namespace estafet::tokenizer
