#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "text/bpe/pre_tokenizer.h"
#include "text/bpe/tokenizer_file.h"

// How BERT prepares text for WordPiece.
namespace estafet::bpe {

class BertNormalizer {
 public:
  explicit BertNormalizer(const Json& config);

  std::string apply(std::string_view text) const;

 private:
  bool cleans_;
  bool parts_ideographs_;
  bool lowers_;
  bool strips_accents_;
};

// Drops spaces, and makes each mark of punctuation a word.
void split_as_bert(Piece piece, const OnPiece& emit);

// The tokenizer that vocab.txt, with a token on each line, and tokenizer_config.json stand for. Throws Error.
TokenizerFile read_bert_vocabulary(std::string_view text, const Json& config);

}  // namespace estafet::bpe
