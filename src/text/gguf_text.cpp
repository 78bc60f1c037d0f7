#include "text/gguf_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/bpe/tokenizer_file.h"
#include "text/bpe/vocabulary.h"

namespace estafet {
namespace {

constexpr size_t kMaxAddedGgufTokens = 1 << 16;
constexpr size_t kMaxScoredTokenBytes = 128;
constexpr size_t kMaxDerivedMerges = 1 << 20;
constexpr std::string_view kOtherTokenizer = "name the original model with --tokenizer";

enum GgufTokenType : uint8_t { kNormalToken = 1, kUnknownToken, kControlToken, kUserToken, kUnusedToken };

// GGUF names a pre-tokenizer and leaves its rules to the reader. These are those of the original tokenizer.json.
struct WordRules {
  std::string_view name;
  std::string_view pattern;  // empty for GPT-2's
  bool single_digits = false;
  bool composes = false;
  bool whole_words = false;  // a word of the vocabulary skips the merges
  bool adds_bos = false;     // unless the file says
};

constexpr std::string_view kLlama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto kWordRules = std::to_array<WordRules>({
    {.name = "default"},
    {.name = "gpt-2"},
    {.name = "smollm", .single_digits = true},
    {.name = "llama-bpe", .pattern = kLlama3Words, .whole_words = true, .adds_bos = true},
    {.name = "llama3", .pattern = kLlama3Words, .whole_words = true, .adds_bos = true},
    {.name = "qwen2", .pattern = kQwen2Words, .composes = true},
    {.name = "deepseek-r1-qwen", .pattern = kQwen2Words, .composes = true},
    {.name = "tekken", .pattern = kTekkenWords, .whole_words = true, .adds_bos = true},
});

// The keys under tokenizer.ggml.
class TokenizerKeys {
 public:
  using Test = bool (Json::*)() const noexcept;

  explicit TokenizerKeys(const Json& metadata) : metadata_(metadata) {}

  const Json* find(std::string_view key) const {
    const auto found = metadata_.find(fmt::format("tokenizer.ggml.{}", key));
    return found == metadata_.end() ? nullptr : &*found;
  }

  std::string text(std::string_view key, const char* fallback) const {
    return checked(key, &Json::is_string, "a string", fallback).get<std::string>();
  }

  bool flag(std::string_view key, bool fallback) const {
    return checked(key, &Json::is_boolean, "true or false", fallback).get<bool>();
  }

  const Json& list(std::string_view key, Test is_item, std::string_view items) const {
    const Json* value = find(key);
    if (value == nullptr || !value->is_array() || !std::all_of(value->begin(), value->end(), std::mem_fn(is_item))) {
      reject(key, fmt::format("a list of {}", items));
    }
    return *value;
  }

  const Json& number_for_each_token(std::string_view key) const {
    const Json& numbers = list(key, &Json::is_number, "numbers");
    if (numbers.size() != token_count()) reject(key, "as long as tokenizer.ggml.tokens");
    return numbers;
  }

  // None also for an id outside the vocabulary, which some files write for none.
  std::optional<TokenId> token(std::string_view role) const {
    const auto id =
        checked(fmt::format("{}_token_id", role), &Json::is_number_integer, "an integer", -1).get<int64_t>();
    return id >= 0 && std::cmp_less(id, token_count()) ? std::optional(static_cast<TokenId>(id)) : std::nullopt;
  }

  std::string spelling(TokenId token) const {
    const Json& item = (*find("tokens"))[token];
    if (!item.is_string()) reject("tokens", "a list of strings");
    return item.get<std::string>();
  }

  [[noreturn]] static void reject(std::string_view key, std::string_view expected) {
    fail(ErrorKind::kInvalid, "tokenizer.ggml.{} must be {}; {}", key, expected, kOtherTokenizer);
  }

 private:
  size_t token_count() const {
    const Json* tokens = find("tokens");
    return tokens != nullptr && tokens->is_array() ? tokens->size() : 0;
  }

  Json checked(std::string_view key, Test is_valid, std::string_view expected, const Json& fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !(value->*is_valid)()) reject(key, expected);
    return value == nullptr ? fallback : *value;
  }

  const Json& metadata_;
};

// Unused tokens only pad the vocabulary to the model's size. Returns the ids of the normal ones.
std::vector<TokenId> read_gguf_vocabulary(const TokenizerKeys& keys, bpe::TokenizerFile& file) {
  const Json& spellings = keys.list("tokens", &Json::is_string, "strings");
  const Json* types = keys.find("token_type") == nullptr ? nullptr : &keys.number_for_each_token("token_type");
  std::vector<TokenId> normal;
  Json added = Json::array();
  for (TokenId id = 0; id < count_of(spellings); ++id) {
    const double type = types == nullptr ? double{kNormalToken} : (*types)[id].get<double>();
    if (type == double{kUnusedToken}) continue;
    file.spellings.push_back(spellings[id].get_ref<const std::string&>());
    file.ids.push_back(id);
    if (type == double{kNormalToken}) normal.push_back(id);
    const bool special = type == double{kControlToken} || type == double{kUnknownToken};
    if (!special && type != double{kUserToken}) continue;
    if (added.size() == kMaxAddedGgufTokens) fail(ErrorKind::kTooLarge, "more than {} added tokens", added.size());
    added.push_back({{"content", spellings[id]}, {"special", special}, {"normalized", false}});
  }
  file.tree["added_tokens"] = std::move(added);
  return normal;
}

void add_bos_and_eos(const TokenizerKeys& keys, bool bos_by_default, Json& tree) {
  Json processor = {{"type", "TemplateProcessing"}};
  const auto add = [&](const char* role, bool by_default) {
    const std::optional<TokenId> token = keys.token(role);
    if (!token || !keys.flag(fmt::format("add_{}_token", role), by_default)) return;
    processor["single"].emplace_back()["SpecialToken"]["id"] = role;
    processor["special_tokens"][role]["ids"].push_back(static_cast<unsigned>(*token));
  };
  add("bos", bos_by_default);
  processor["single"].emplace_back()["Sequence"]["id"] = "A";
  add("eos", false);
  tree["post_processor"] = std::move(processor);
}

const WordRules& find_word_rules(const TokenizerKeys& keys) {
  if (keys.find("pre") == nullptr) {
    log_warning("The GGUF file names no pre-tokenizer, so GPT-2's is used; if that is wrong, {}", kOtherTokenizer);
  }
  const std::string name = keys.text("pre", "default");
  std::string supported;
  for (const WordRules& rules : kWordRules) {
    if (rules.name == name) return rules;
    supported.append(supported.empty() ? "" : ", ").append(rules.name);
  }
  fail(ErrorKind::kUnsupported, "tokenizer.ggml.pre is \"{:.100}\", but the supported ones are {}; {}", name, supported,
       kOtherTokenizer);
}

void read_byte_level_tokenizer(const TokenizerKeys& keys, bpe::TokenizerFile& file) {
  const WordRules& rules = find_word_rules(keys);
  read_gguf_vocabulary(keys, file);
  for (const Json& line : keys.list("merges", &Json::is_string, "strings")) {
    file.add_merge_line(line.get_ref<const std::string&>());
  }
  Json steps = Json::array();
  if (rules.single_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (!rules.pattern.empty()) {
    steps.push_back({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", rules.pattern}}}});
  }
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", rules.pattern.empty()}});
  file.tree["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  if (rules.composes) file.tree["normalizer"]["type"] = "NFC";
  file.tree["decoder"]["type"] = "ByteLevel";
  file.tree["model"] = {{"merges", Json::array()}, {"ignore_merges", rules.whole_words}};
  add_bos_and_eos(keys, rules.adds_bos, file.tree);
}

// SentencePiece joins the two neighbours that spell the token with the best score. So each way of cutting a token into
// two others is a merge, ranked by that score, and then as transformers ranks them.
void derive_merges(const TokenizerKeys& keys, const std::vector<TokenId>& normal, bpe::TokenizerFile& file) {
  struct Cut {
    double score;
    std::string_view left;
    std::string_view right;
  };
  const Json& scores = keys.number_for_each_token("scores");
  const bpe::Vocabulary vocabulary(file.spellings, file.ids);
  std::vector<Cut> cuts;
  for (const TokenId token : normal) {
    const std::string_view spelling = vocabulary.spelling(token);
    const auto score = scores[token].get<double>();
    if (std::isnan(score)) TokenizerKeys::reject("scores", "a list of numbers");
    if (spelling.size() > kMaxScoredTokenBytes) {
      fail(ErrorKind::kTooLarge, "token {} is longer than {} bytes", token, kMaxScoredTokenBytes);
    }
    for (size_t at = 1; at < spelling.size(); ++at) {
      const Cut cut{score, spelling.substr(0, at), spelling.substr(at)};
      if (vocabulary.find(cut.left) != bpe::kNoToken && vocabulary.find(cut.right) != bpe::kNoToken)
        cuts.push_back(cut);
    }
    if (cuts.size() > kMaxDerivedMerges) fail(ErrorKind::kTooLarge, "more than {} merges", kMaxDerivedMerges);
  }
  const auto lengths = [](const Cut& cut) {
    return std::pair(count_characters(cut.left), count_characters(cut.right));
  };
  std::ranges::stable_sort(cuts, [&](const Cut& first, const Cut& second) {
    return first.score != second.score ? first.score > second.score : lengths(first) > lengths(second);
  });
  for (const Cut& cut : cuts) {
    file.merges.push_back(cut.left);
    file.merges.push_back(cut.right);
  }
}

void read_sentencepiece_tokenizer(const TokenizerKeys& keys, bpe::TokenizerFile& file) {
  derive_merges(keys, read_gguf_vocabulary(keys, file), file);
  file.tree.update(Json::parse(R"({
    "model": {"merges": [], "byte_fallback": true, "fuse_unk": true},
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]}
  })"));
  if (keys.flag("add_space_prefix", true)) {
    file.tree["normalizer"]["normalizers"].push_back({{"type", "Prepend"}, {"prepend", "\u2581"}});
    file.tree["decoder"]["decoders"].push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  file.tree["model"]["unk_token"] = keys.spelling(keys.token("unknown").value_or(0));
  add_bos_and_eos(keys, true, file.tree);
}

}  // namespace

bpe::TokenizerFile read_gguf_tokenizer(const Json& metadata) {
  const TokenizerKeys keys(metadata);
  const std::string model = keys.text("model", "none");
  bpe::TokenizerFile file;
  if (model == "gpt2") {
    read_byte_level_tokenizer(keys, file);
  } else if (model == "llama") {
    read_sentencepiece_tokenizer(keys, file);
  } else {
    fail(ErrorKind::kUnsupported, "tokenizer.ggml.model is \"{:.100}\", but the supported ones are gpt2 and llama; {}",
         model, kOtherTokenizer);
  }
  return file;
}

ChatTemplateFiles read_gguf_chat_templates(const Json& metadata, std::string_view source) {
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  ChatTemplateFiles files;
  for (const auto& [key, value] : metadata.get_ref<const Json::object_t&>()) {
    const bool named = key.starts_with(kNamed);
    if (!named && key != "tokenizer.chat_template") continue;
    if (!value.is_string()) fail(ErrorKind::kInvalid, "{}: {} must be a string", source, key);
    files.sources[named ? key.substr(kNamed.size()) : kDefaultTemplateName] = value.get<std::string>();
  }
  const TokenizerKeys keys(metadata);
  for (const auto& [role, name] : {std::pair("bos", "bos_token"), std::pair("eos", "eos_token"),
                                   std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")}) {
    if (const std::optional<TokenId> token = keys.token(role)) files.special_tokens[name] = keys.spelling(*token);
  }
  return files;
}

}  // namespace estafet
