#include "text/bpe/tiktoken_file.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/bpe/byte_alphabet.h"
#include "text/bpe/components.h"
#include "text/bpe/conversion.h"

namespace estafet::bpe {
namespace {

// The file holds only tokens. The pattern and the reserved ids belong to the checkpoint's Python class.
constexpr std::string_view kKimiClass = "TikTokenTokenizer";
constexpr int kKimiReservedTokens = 256;

void add_next_token(std::string_view spelling, TokenizerFile& file) {
  if (count_of(file.ids) == kMaxVocabularySize) fail(ErrorKind::kTooLarge, "more than {} tokens", kMaxVocabularySize);
  file.spellings.push_back(spelling);
  file.ids.push_back(count_of(file.ids));
}

// A token's rank is its id, and the lowest merges first.
void read_ranked_tokens(std::string_view lines, TokenizerFile& file) {
  std::vector<ScoredToken> scored;
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (line.empty()) continue;
    const TokenId rank = count_of(scored);
    const size_t space = std::min(line.find(' '), line.size());
    const std::optional<std::string> bytes = from_base64(line.substr(0, space));
    if (!bytes || line.substr(space) != fmt::format(" {}", rank)) {
      fail(ErrorKind::kInvalid, "entry {} is not a token in base64 and the rank {}", rank + 1, rank);
    }
    std::string spelling;
    append_byte_level(spelling, *bytes);
    add_next_token(spelling, file);
    scored.push_back({rank, -static_cast<double>(rank)});
  }
  derive_merges(scored, file);
}

void add_reserved_tokens(Json named, TokenizerFile& file) {
  for (int count = 0; count < kKimiReservedTokens; ++count) {
    const Json entry = named.value(std::to_string(file.ids.size()), Json::object());
    const std::string content = entry.value("content", fmt::format("<|reserved_token_{}|>", file.ids.size()));
    named.erase(std::to_string(file.ids.size()));
    add_next_token(content, file);
    file.tree["added_tokens"].push_back(
        {{"content", content}, {"special", entry.value("special", true)}, {"normalized", false}});
  }
  if (!named.empty()) {
    fail(ErrorKind::kInvalid,
         "tokenizer_config.json adds token {:.20}, which is not among the {} ids after its last; "
         "if it is cut short, download it again",
         named.begin().key(), kKimiReservedTokens);
  }
}

}  // namespace

TokenizerFile read_tiktoken_file(std::string_view lines, const Json& config) {
  if (config.value("tokenizer_class", "") != kKimiClass) {
    fail(ErrorKind::kUnsupported,
         "it is read only for Kimi's tokenizer_class, {}; convert it to a tokenizer.json, and name its folder with "
         "--tokenizer",
         kKimiClass);
  }
  TokenizerFile file;
  read_ranked_tokens(lines, file);
  add_reserved_tokens(config.value("added_tokens_decoder", Json::object()), file);
  describe_byte_level({.pattern = kKimiWords, .whole_words = true}, file);
  return file;
}

}  // namespace estafet::bpe
