#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_encoder.h"

namespace estafet::tokenizer {
namespace {

// Cuts a word into the pieces whose scores have the highest sum.
class UnigramEncoder final : public WordEncoder {
 public:
  UnigramEncoder(const Json& config, TokenizerFile& file)
      : WordEncoder(file), scores_(std::move(file.scores)), byte_fallback_(config.value("byte_fallback", false)) {
    if (count_of(scores_) != vocabulary().id_limit()) fail(ErrorKind::kInvalid, "vocab must list pieces and scores");
    if (longest_spelling() > kLongestPiece) {
      fail(ErrorKind::kTooLarge, "a piece is longer than {} bytes", kLongestPiece);
    }
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (const Json id = config.value("unk_id", Json()); !id.is_null()) {
      if (!id.is_number_unsigned() || id.get<size_t>() >= scores_.size()) {
        fail(ErrorKind::kInvalid, "unk_id is past the vocabulary");
      }
      unknown_ = id.get<TokenId>();
    }
  }

  void append_tokens(std::string_view word, std::vector<TokenId>& tokens) const override {
    const std::vector<Cut> best = best_cuts(word);
    const auto start = std::ssize(tokens);
    for (size_t end = word.size(); end > 0;) {
      const TokenId token = best[end].token;
      size_t begin = end - best[end].bytes;
      if (token != unknown_) {
        tokens.push_back(token);
      } else {
        while (begin > 0 && best[begin].token == unknown_) begin -= best[begin].bytes;
        append_unknown_backwards(word.substr(begin, end - begin), tokens);
      }
      end = begin;
    }
    std::reverse(tokens.begin() + start, tokens.end());
  }

  bool stands_in_for_text(TokenId token) const override {
    return token == unknown_ || (byte_fallback_ && from_fallback_spelling(vocabulary().spelling(token)));
  }

  // A piece that is listed twice counts twice.
  TokenId first_added_id() const override { return count_of(scores_); }

 private:
  static constexpr double kUnknownPenalty = 10;
  // It bounds the work for each character.
  static constexpr size_t kLongestPiece = 256;

  // The last piece of the best way to cut the word up to some byte.
  struct Cut {
    double score = 0;
    TokenId token = kNoToken;
    uint32_t bytes = 0;  // 0 until there is a way
  };

  // Of equal sums, the one whose last piece is longest wins.
  std::vector<Cut> best_cuts(std::string_view word) const {
    const auto character_end = [&](size_t at) { return at + decode_utf8(word.substr(at)).length; };
    std::vector<Cut> best(word.size() + 1);
    for (size_t begin = 0; begin < word.size(); begin = character_end(begin)) {
      const auto offer = [&](size_t end, TokenId token, double score) {
        const Cut cut{score + best[begin].score, token, static_cast<uint32_t>(end - begin)};
        if (best[end].bytes == 0 || cut.score > best[end].score) best[end] = cut;
      };
      for (size_t end = begin; end < word.size() && end - begin <= longest_spelling();) {
        const bool single = end == begin;
        end = character_end(end);
        if (const TokenId token = vocabulary().find(word.substr(begin, end - begin)); token != kNoToken) {
          offer(end, token, scores_[token]);
        } else if (single) {
          offer(end, unknown_, unknown_score_);
        }
      }
    }
    return best;
  }

  // A run of unknown characters is one token, unless its bytes have tokens.
  void append_unknown_backwards(std::string_view text, std::vector<TokenId>& tokens) const {
    if (unknown_ == kNoToken) {
      fail(ErrorKind::kInvalid, "the text has a character that the tokenizer lacks, and it has no unk_id");
    }
    const auto token_of = [&](char byte) {
      return vocabulary().find(fallback_spelling(static_cast<unsigned char>(byte)));
    };
    if (const TokenId whole = vocabulary().find(text); whole != kNoToken) {
      tokens.push_back(whole);
    } else if (byte_fallback_ && std::ranges::count(text, kNoToken, token_of) == 0) {
      std::transform(text.rbegin(), text.rend(), std::back_inserter(tokens), token_of);
    } else {
      tokens.push_back(unknown_);
    }
  }

  std::vector<double> scores_;
  bool byte_fallback_;
  double unknown_score_ = 0;
  TokenId unknown_ = kNoToken;
};

}  // namespace

std::unique_ptr<WordEncoder> make_unigram_encoder(const Json& config, TokenizerFile& file) {
  return std::make_unique<UnigramEncoder>(config, file);
}

}  // namespace estafet::tokenizer
