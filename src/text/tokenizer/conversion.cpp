#include "text/tokenizer/conversion.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/encodings.h"
#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocabulary.h"

namespace estafet::tokenizer {
namespace {

constexpr size_t kMaxScoredTokenBytes = 1024;
constexpr size_t kMaxDerivedMerges = 1 << 20;

struct Cut {
  double score;
  std::string_view left;
  std::string_view right;

  // Equal scores rank as in transformers.
  bool ranks_before(const Cut& other) const {
    return score != other.score ? score > other.score : lengths() > other.lengths();
  }
  std::pair<size_t, size_t> lengths() const { return {count_characters(left), count_characters(right)}; }
};

// Kimi's tiktoken.model holds only tokens. The pattern and the reserved ids belong to the checkpoint's Python class.
constexpr std::string_view kKimiClass = "TikTokenTokenizer";
constexpr int kKimiReservedTokens = 256;

std::string_view pop_line(std::string_view& lines) {
  const std::string_view line = lines.substr(0, lines.find('\n'));
  lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  return line;
}

void add_next_token(std::string_view spelling, TokenizerFile& file) {
  if (count_of(file.ids) == kMaxVocabularySize) fail(ErrorKind::kTooLarge, "more than {} tokens", kMaxVocabularySize);
  file.spellings.push_back(spelling);
  file.ids.push_back(count_of(file.ids));
}

// A token's rank is its id, and the lowest merges first.
void read_ranked_tokens(std::string_view lines, TokenizerFile& file) {
  std::vector<ScoredToken> scored;
  while (!lines.empty()) {
    const std::string_view line = pop_line(lines);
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

// A config gives a token as a string, or as an object with its flags.
std::string content_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

// Added tokens take the next ids in turn, so they go in the order of their ids. A config of the older format has no
// added_tokens_decoder: it names the special ones, and added_tokens.json has the ids.
void add_configured_tokens(const Json& config, const Json& added_ids, Json& added) {
  const bool is_old = !config.contains("added_tokens_decoder");
  std::map<int64_t, Json> by_id;
  for (const auto& [key, value] : (is_old ? added_ids : config.at("added_tokens_decoder")).items()) {
    const std::optional<int64_t> id = is_old ? value.get<int64_t>() : parse_exactly<int64_t>(key);
    if (!id) fail(ErrorKind::kInvalid, "added_tokens_decoder has '{:.20}' for an id", key);
    by_id[*id] = is_old ? Json{{"content", key}} : value;
  }
  for (auto& [id, token] : by_id) added.push_back(std::move(token));
  if (!is_old) return;
  for (const Json& token : config.value("additional_special_tokens", Json())) {
    added.push_back({{"content", content_of(token)}, {"special", true}});
  }
}

}  // namespace

void describe_byte_level(const WordRules& rules, TokenizerFile& file) {
  Json steps = Json::array();
  const auto split = [&](std::string_view pattern) {
    steps.push_back({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
  };
  std::ranges::for_each(rules.first_cuts, split);
  if (rules.single_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (!rules.pattern.empty()) split(rules.pattern);
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", rules.pattern.empty()}});
  file.tree["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  if (rules.composes) file.tree["normalizer"]["type"] = "NFC";
  file.tree["decoder"]["type"] = "ByteLevel";
  file.tree["model"] = {{"merges", Json::array()}, {"ignore_merges", rules.whole_words}};
}

void derive_merges(std::span<const ScoredToken> tokens, TokenizerFile& file) {
  const Vocabulary vocabulary(file.spellings, file.ids);
  std::vector<Cut> cuts;
  for (const auto [token, score] : tokens) {
    const std::string_view spelling = vocabulary.spelling(token);
    if (spelling.size() > kMaxScoredTokenBytes) {
      fail(ErrorKind::kTooLarge, "token {} is longer than {} bytes", token, kMaxScoredTokenBytes);
    }
    for (size_t at = 1; at < spelling.size(); ++at) {
      const Cut cut{score, spelling.substr(0, at), spelling.substr(at)};
      if (vocabulary.find(cut.left) != kNoToken && vocabulary.find(cut.right) != kNoToken) cuts.push_back(cut);
    }
    if (cuts.size() > kMaxDerivedMerges) fail(ErrorKind::kTooLarge, "more than {} merges", kMaxDerivedMerges);
  }
  std::ranges::stable_sort(cuts, &Cut::ranks_before);
  for (const Cut& cut : cuts) {
    file.merges.push_back(cut.left);
    file.merges.push_back(cut.right);
  }
}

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

TokenizerFile read_bert_vocabulary(std::string_view lines, const Json& config, const Json& added_ids) {
  TokenizerFile file;
  while (!lines.empty()) add_next_token(trim_end(pop_line(lines)), file);
  const Vocabulary vocabulary(file.spellings, file.ids);
  Json added = Json::array();
  const auto add_special = [&](const char* name, const char* usual) {
    const Json given = config.value(name, Json());
    const std::string spelling = given.is_null() ? usual : content_of(given);
    const TokenId token = vocabulary.find(spelling);
    if (token == kNoToken) fail(ErrorKind::kInvalid, "no line has the {} '{}'", name, spelling);
    added.push_back({{"content", spelling}, {"special", true}});
    return Json::array({spelling, token});
  };
  add_special("pad_token", "[PAD]");
  add_special("mask_token", "[MASK]");
  file.tree["model"] = {{"type", "WordPiece"}, {"unk_token", add_special("unk_token", "[UNK]").at(0)}};
  file.tree["post_processor"] = {{"type", "BertProcessing"},
                                 {"cls", add_special("cls_token", "[CLS]")},
                                 {"sep", add_special("sep_token", "[SEP]")}};
  add_configured_tokens(config, added_ids, added);
  file.tree["added_tokens"] = std::move(added);
  file.tree["normalizer"] = {{"type", "BertNormalizer"},
                             {"lowercase", config.value("do_lower_case", true)},
                             {"handle_chinese_chars", config.value("tokenize_chinese_chars", true)},
                             {"strip_accents", config.value("strip_accents", Json())}};
  file.tree["pre_tokenizer"]["type"] = "BertPreTokenizer";
  file.tree["decoder"]["type"] = "WordPiece";
  return file;
}

}  // namespace estafet::tokenizer
