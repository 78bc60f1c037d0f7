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
#include "text/tokenizer/conversion.h"

namespace estafet {
namespace {

constexpr size_t kMaxAddedGgufTokens = 1 << 16;
constexpr std::string_view kOtherTokenizer = "name the original model with --tokenizer";

enum GgufTokenType : uint8_t { kNormalToken = 1, kUnknownToken, kControlToken, kUserToken, kUnusedToken };

// GGUF names a pre-tokenizer and leaves its rules to the reader. These are those of the original tokenizer.json.
struct NamedRules {
  std::string_view name;
  tokenizer::WordRules rules{};
  bool adds_bos = false;  // unless the file says
};

constexpr std::string_view kLlama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kO200kWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr auto kThousandsCuts = std::to_array<std::string_view>({R"(\d{1,3}(?=(?:\d{3})*\b))"});

constexpr auto kDeepseekV3Cuts =
    std::to_array<std::string_view>({R"(\p{N}{1,3})", R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)"});
constexpr std::string_view kDeepseekV3Words = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                                              R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepseekEastAsian = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr auto kDeepseekCoderCuts =
    std::to_array<std::string_view>({R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepseekEastAsian});
// The original lists the letters that have a case, but for these ranges.
constexpr auto kDeepseekLlmCuts = std::to_array<std::string_view>(
    {R"([\r\n])",
     R"(\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8a}\x{2d00}-\x{2d2d}\x{a790}-\x{a7fa})"
     R"(\x{ab30}-\x{ab68}\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1df2a}]]+)",
     R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)", R"(\s+$)",
     kDeepseekEastAsian});

constexpr tokenizer::WordRules kLlama3Rules{.pattern = kLlama3Words, .whole_words = true};
constexpr tokenizer::WordRules kQwen2Rules{.pattern = kQwen2Words, .composes = true};
constexpr tokenizer::WordRules kTekkenRules{.pattern = kTekkenWords, .whole_words = true};
constexpr tokenizer::WordRules kTinyAyaRules{.pattern = kO200kWords, .first_cuts = kThousandsCuts};

constexpr auto kNamedRules = std::to_array<NamedRules>({
    {"default"},
    {"gpt-2"},
    {"olmo", {.composes = true}},
    {"smollm", {.single_digits = true}},
    {"refact", {.single_digits = true}},
    {"starcoder", {.single_digits = true}},
    {"exaone", {.single_digits = true}},
    {"command-r", {.single_digits = true, .composes = true}},
    {"llama-bpe", kLlama3Rules, true},
    {"llama3", kLlama3Rules, true},
    {"llama-v3", kLlama3Rules, true},
    {"falcon3", kLlama3Rules, true},
    {"lfm2", kLlama3Rules, true},
    {"glm4", kLlama3Rules},
    {"glm5", kLlama3Rules},
    {"chatglm-bpe", {.pattern = kLlama3Words}},
    {"dbrx", {.pattern = kLlama3Words}},
    {"smaug-bpe", {.pattern = kLlama3Words}},
    {"qwen2", kQwen2Rules},
    {"deepseek-r1-qwen", kQwen2Rules},
    {"qwen35", {.pattern = kQwen35Words}},  // the original composes, but the ids that come with llama.cpp do not
    {"tekken", kTekkenRules, true},
    {"pixtral", kTekkenRules, true},
    {"gpt-4o", {.pattern = kO200kWords}},
    {"llama4", {.pattern = kO200kWords}},
    {"minimax-m2", {.pattern = kO200kWords}},
    {"tiny_aya", kTinyAyaRules},
    {"kimi-k2", {.pattern = tokenizer::kKimiWords, .whole_words = true}},
    {"deepseek-v3", {.pattern = kDeepseekV3Words, .first_cuts = kDeepseekV3Cuts}},
    {"deepseek-llm", {.pattern = R"(\p{N})", .first_cuts = kDeepseekLlmCuts}},
    {"deepseek-coder", {.pattern = R"(\p{N})", .first_cuts = kDeepseekCoderCuts}},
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
std::vector<TokenId> read_gguf_vocabulary(const TokenizerKeys& keys, tokenizer::TokenizerFile& file) {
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

void add_bos_and_eos(const TokenizerKeys& keys, bool adds_bos, Json& tree) {
  Json processor = {{"type", "TemplateProcessing"}};
  const auto add = [&](const char* role, bool wanted) {
    const std::optional<TokenId> token = keys.token(role);
    if (!token || !wanted) return;
    processor["single"].emplace_back()["SpecialToken"]["id"] = role;
    processor["special_tokens"][role]["ids"].push_back(static_cast<unsigned>(*token));
  };
  add("bos", adds_bos);
  processor["single"].emplace_back()["Sequence"]["id"] = "A";
  add("eos", keys.flag("add_eos_token", false));
  tree["post_processor"] = std::move(processor);
}

const NamedRules& find_pre_tokenizer(const TokenizerKeys& keys) {
  if (keys.find("pre") == nullptr) {
    log_warning("The GGUF file names no pre-tokenizer, so GPT-2's is used; if that is wrong, {}", kOtherTokenizer);
  }
  const std::string name = keys.text("pre", "default");
  std::string supported;
  for (const NamedRules& named : kNamedRules) {
    if (named.name == name) return named;
    supported.append(supported.empty() ? "" : ", ").append(named.name);
  }
  fail(ErrorKind::kUnsupported, "tokenizer.ggml.pre is \"{:.100}\", but the supported ones are {}; {}", name, supported,
       kOtherTokenizer);
}

void read_gguf_merges(const TokenizerKeys& keys, tokenizer::TokenizerFile& file) {
  for (const Json& line : keys.list("merges", &Json::is_string, "strings")) {
    file.add_merge_line(line.get_ref<const std::string&>());
  }
}

void read_byte_level_tokenizer(const TokenizerKeys& keys, tokenizer::TokenizerFile& file) {
  const NamedRules& named = find_pre_tokenizer(keys);
  const std::vector<TokenId> normal = read_gguf_vocabulary(keys, file);
  // As in tiktoken, the lowest id merges first.
  if (named.name == "kimi-k2" && keys.find("merges") == nullptr) {
    std::vector<tokenizer::ScoredToken> ranked;
    ranked.reserve(normal.size());
    for (const TokenId token : normal) ranked.push_back({token, -static_cast<double>(token)});
    tokenizer::derive_merges(ranked, file);
  } else {
    read_gguf_merges(keys, file);
  }
  tokenizer::WordRules rules = named.rules;
  rules.composes = keys.flag("normalizer.nfc", rules.composes);
  tokenizer::describe_byte_level(rules, file);
  add_bos_and_eos(keys, keys.flag("add_bos_token", named.adds_bos), file.tree);
}

// What SentencePiece's tokenizers have in common, whether they come with scores or with merges.
void describe_byte_fallback(const TokenizerKeys& keys, bool prefix_by_default, tokenizer::TokenizerFile& file) {
  file.tree.update(Json::parse(R"({
    "model": {"merges": [], "byte_fallback": true, "fuse_unk": true},
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]}
  })"));
  if (keys.flag("add_space_prefix", prefix_by_default)) {
    file.tree["normalizer"]["normalizers"].push_back({{"type", "Prepend"}, {"prepend", "\u2581"}});
    file.tree["decoder"]["decoders"].push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  file.tree["model"]["unk_token"] = keys.spelling(keys.token("unknown").value_or(0));
}

void read_sentencepiece_tokenizer(const TokenizerKeys& keys, tokenizer::TokenizerFile& file) {
  const std::vector<TokenId> normal = read_gguf_vocabulary(keys, file);
  const Json& scores = keys.number_for_each_token("scores");
  std::vector<tokenizer::ScoredToken> scored;
  for (const TokenId token : normal) {
    scored.push_back({token, scores[token].get<double>()});
    if (std::isnan(scored.back().score)) TokenizerKeys::reject("scores", "a list of numbers");
  }
  tokenizer::derive_merges(scored, file);
  describe_byte_fallback(keys, /*prefix_by_default=*/true, file);
  add_bos_and_eos(keys, keys.flag("add_bos_token", true), file.tree);
}

// The first of these files wrongly say that they add no BOS.
void read_gemma4_tokenizer(const TokenizerKeys& keys, tokenizer::TokenizerFile& file) {
  read_gguf_vocabulary(keys, file);
  read_gguf_merges(keys, file);
  describe_byte_fallback(keys, /*prefix_by_default=*/false, file);
  add_bos_and_eos(keys, /*adds_bos=*/true, file.tree);
}

// GGUF has no key for it: Phi-3's tokens of a chat take the spaces that follow them.
void strip_after_chat_tokens(Json& added) {
  for (Json& token : added) {
    const Json& content = token["content"];
    if (content != "<unk>" && content != "<s>" && content != "<|endoftext|>") token["rstrip"] = true;
  }
}

}  // namespace

tokenizer::TokenizerFile read_gguf_tokenizer(const Json& metadata) {
  const TokenizerKeys keys(metadata);
  const std::string model = keys.text("model", "none");
  tokenizer::TokenizerFile file;
  if (model == "gpt2") {
    read_byte_level_tokenizer(keys, file);
  } else if (model == "llama") {
    read_sentencepiece_tokenizer(keys, file);
    if (metadata.value("general.architecture", Json()) == "phi3") strip_after_chat_tokens(file.tree["added_tokens"]);
  } else if (model == "gemma4") {
    read_gemma4_tokenizer(keys, file);
  } else {
    fail(ErrorKind::kUnsupported,
         "tokenizer.ggml.model is \"{:.100}\", but the supported ones are gpt2, llama and gemma4; {}", model,
         kOtherTokenizer);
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
