#include "text/tokenizer.h"

#include <algorithm>
#include <functional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/detokenizer.h"
#include "text/gguf_text.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/conversion.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word_encoder.h"

namespace estafet {
namespace {

constexpr const char* kTiktokenFile = "tiktoken.model";
constexpr const char* kBertVocabularyFile = "vocab.txt";

// Puts `context` in front of the message of whatever `build` throws.
template <typename Build>
auto with_error_context(std::string_view context, const Build& build) {
  try {
    return build();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", context, error.what());
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(ErrorKind::kInvalid, "{}: {}", context, reason.substr(reason.find("] ") + 2));
  }
}

template <typename Component>
Component read_section(const Json& tree, const char* name) {
  return with_error_context(name, [&] { return Component(tree.value(name, Json())); });
}

}  // namespace

struct Tokenizer::Pipeline {
  struct TokenFacts {
    const tokenizer::AddedToken* added = nullptr;
    bool fallback_byte = false;
  };

  explicit Pipeline(tokenizer::TokenizerFile file)
      : words(with_error_context("model",
                                 [&] { return tokenizer::make_word_encoder(file.tree.value("model", Json()), file); })),
        normalizer(read_section<tokenizer::Normalizer>(file.tree, "normalizer")),
        pre_tokenizer(read_section<tokenizer::PreTokenizer>(file.tree, "pre_tokenizer")),
        post_processor(read_section<tokenizer::PostProcessor>(file.tree, "post_processor")),
        decoder(read_section<tokenizer::Decoder>(file.tree, "decoder")),
        added(with_error_context(
            "added_tokens",
            [&] { return tokenizer::read_added_tokens(file.tree["added_tokens"], *words, normalizer); })),
        added_in_raw_text(added, /*normalized=*/false),
        added_in_normalized_text(added, /*normalized=*/true),
        facts(words->vocabulary().id_limit()) {
    for (const auto& [content, token] : added) {
      if (token.id >= count_of(facts)) facts.resize(token.id + 1);
      facts[token.id].added = &token;
      max_token_bytes = std::max(max_token_bytes, content.size());
    }
    for (TokenId token = 0; token < count_of(facts); ++token) {
      const tokenizer::DecodedToken decoded = decoder.decode(spelling(token), /*first=*/false);
      bytes.push_back(decoded.bytes);
      facts[token].fallback_byte = decoded.fallback_byte;
      max_token_bytes = std::max(max_token_bytes, decoded.bytes.size());
    }
    for (const std::vector<TokenId>* tokens : {&post_processor.prefix, &post_processor.suffix}) {
      for (const TokenId token : *tokens) {
        if (!has(token)) fail(ErrorKind::kInvalid, "post_processor: the id {} is past the vocabulary", token);
      }
    }
  }

  bool has(TokenId token) const { return token >= 0 && token < count_of(facts); }
  TokenFacts facts_of(TokenId token) const { return has(token) ? facts[token] : TokenFacts{}; }

  std::string_view spelling(TokenId token) const {
    const tokenizer::AddedToken* added_token = facts_of(token).added;
    if (added_token != nullptr) return added_token->spelling;
    return words->vocabulary().spelling(token);
  }

  std::unique_ptr<tokenizer::WordEncoder> words;
  tokenizer::Normalizer normalizer;
  tokenizer::PreTokenizer pre_tokenizer;
  tokenizer::PostProcessor post_processor;
  tokenizer::Decoder decoder;
  tokenizer::AddedTokens added;
  tokenizer::AddedTokenFinder added_in_raw_text;
  tokenizer::AddedTokenFinder added_in_normalized_text;
  std::vector<TokenFacts> facts;
  tokenizer::StringList bytes;
  size_t max_token_bytes = 1;
};

// One text on its way to tokens.
class Tokenizer::Encoding {
 public:
  // Thrown to get out of the pre-tokenizer's nested calls.
  struct TooLong {};

  Encoding(const Pipeline& pipeline, const EncodeOptions& options, std::vector<TokenId>& tokens)
      : pipeline_(pipeline),
        options_(options),
        tokens_(tokens),
        on_text_(pipeline.pre_tokenizer.feeding([this](tokenizer::Piece word) { add_word(word.text); })) {}

  void add(const MarkedText& whole) {
    pipeline_.added_in_raw_text.split(
        {whole.text, /*starts_text=*/true}, admit_in(whole), tokens_, [&](tokenizer::Piece raw) {
          const auto begin = static_cast<size_t>(raw.text.data() - whole.text.data());
          const MarkedText normal = normalize(raw.text, ranges_in(whole.trusted, {begin, begin + raw.text.size()}));
          // For `tokenizers`, a piece starts the text only if it comes from the text's very first character.
          const bool starts_text = raw.starts_text && !pipeline_.normalizer.strips_start_of(raw.text);
          pipeline_.added_in_normalized_text.split({normal.text, starts_text}, admit_in(normal), tokens_, on_text_);
        });
  }

 private:
  bool is_control(TokenId token) const {
    return options_.control_tokens != nullptr && (*options_.control_tokens)[token];
  }

  tokenizer::AddedTokenFinder::Admit admit_in(const MarkedText& text) const {
    return [this, &text](TokenId token, TextRange place) {
      expect_room_for(0);
      return !is_control(token) || lies_within(text.trusted, place);
    };
  }

  MarkedText normalize(std::string_view text, std::span<const TextRange> trusted) const {
    if (pipeline_.added_in_normalized_text.empty()) return {pipeline_.normalizer.apply(text)};
    return rewrite_stretches(text, trusted, std::bind_front(&tokenizer::Normalizer::apply, &pipeline_.normalizer));
  }

  void expect_room_for(size_t count) const {
    if (tokens_.size() + count > options_.max_tokens) throw TooLong();
  }

  void add_word(std::string_view word) {
    constexpr size_t kLongWordBytes = 4096;
    expect_room_for(word.size() > kLongWordBytes ? pipeline_.words->fewest_tokens(word) : 0);
    const auto start = std::ssize(tokens_);
    pipeline_.words->append_tokens(word, tokens_);
    if (std::none_of(tokens_.begin() + start, tokens_.end(), [this](TokenId token) { return is_control(token); })) {
      return;
    }

    // Some vocabularies have merges that lead to a control token.
    const std::vector<TokenId> merged(tokens_.begin() + start, tokens_.end());
    tokens_.resize(start);
    for (const TokenId token : merged) {
      if (is_control(token) && !pipeline_.words->stands_in_for_text(token)) {
        pipeline_.words->append_characters(pipeline_.words->vocabulary().spelling(token), tokens_);
      } else {
        tokens_.push_back(token);
      }
    }
  }

  const Pipeline& pipeline_;
  const EncodeOptions& options_;
  std::vector<TokenId>& tokens_;
  tokenizer::OnPiece on_text_;
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

std::optional<std::filesystem::path> Tokenizer::find_file(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const char* name : {"tokenizer.json", kTiktokenFile, kBertVocabularyFile}) {
    if (std::filesystem::exists(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

Tokenizer Tokenizer::load(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  if (file.filename() != kTiktokenFile && file.filename() != kBertVocabularyFile) return parse(text, file.string());
  const Json config = read_json_file(file.parent_path() / "tokenizer_config.json", tokenizer::kConfigLimits);
  const auto convert = [&] {
    if (file.filename() == kTiktokenFile) return tokenizer::read_tiktoken_file(text, config);
    const auto ids = file.parent_path() / "added_tokens.json";
    return tokenizer::read_bert_vocabulary(
        text, config, is_present(ids) ? read_json_file(ids, tokenizer::kConfigLimits) : Json::object());
  };
  return Tokenizer(with_error_context(file.string(), [&] { return std::make_shared<Pipeline>(convert()); }));
}

Tokenizer Tokenizer::parse(std::string_view json, std::string_view source) {
  return Tokenizer(
      with_error_context(source, [&] { return std::make_shared<Pipeline>(tokenizer::TokenizerFile(json)); }));
}

Tokenizer Tokenizer::from_gguf(const Json& metadata, std::string_view source) {
  return Tokenizer(
      with_error_context(source, [&] { return std::make_shared<Pipeline>(read_gguf_tokenizer(metadata)); }));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return *encode_within(text, {.add_special_tokens = add_special_tokens});
}

std::optional<std::vector<TokenId>> Tokenizer::encode_within(std::string_view text,
                                                             const EncodeOptions& options) const {
  std::vector<TokenId> tokens;
  if (options.add_special_tokens) tokens = pipeline_->post_processor.prefix;
  const auto repair = [](std::string_view stretch, bool /*is_first*/, bool /*is_last*/) {
    return to_valid_utf8(stretch);
  };
  try {
    Encoding(*pipeline_, options, tokens).add(rewrite_stretches(text, options.trusted, repair));
  } catch (const Encoding::TooLong&) {
    return std::nullopt;
  }
  if (options.add_special_tokens) tokens.insert(tokens.end(), suffix_tokens().begin(), suffix_tokens().end());
  if (tokens.size() > options.max_tokens) return std::nullopt;
  return tokens;
}

TypedTokens Tokenizer::join_pair(std::span<const TokenId> first, std::span<const TokenId> second) const {
  TypedTokens joined;
  for (const auto& [text, token, type] : pipeline_->post_processor.pair) {
    const std::span<const TokenId> either = text == 0 ? first : second;
    std::ranges::copy(text < 0 ? std::span<const TokenId>(&token, 1) : either, std::back_inserter(joined.tokens));
    joined.types.resize(joined.tokens.size(), type);
  }
  return joined;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special) const {
  Detokenizer detokenizer(*this, {}, skip_special);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  return text + detokenizer.finish();
}

std::string_view Tokenizer::token_bytes(TokenId token) const {
  return pipeline_->has(token) ? pipeline_->bytes[token] : std::string_view();
}

std::string Tokenizer::first_token_bytes(TokenId token) const {
  return pipeline_->decoder.decode(token_spelling(token), /*first=*/true).bytes;
}

std::string_view Tokenizer::token_spelling(TokenId token) const { return pipeline_->spelling(token); }

bool Tokenizer::is_special(TokenId token) const {
  const tokenizer::AddedToken* added = pipeline_->facts_of(token).added;
  return added != nullptr && added->special;
}

bool Tokenizer::is_fallback_byte(TokenId token) const { return pipeline_->facts_of(token).fallback_byte; }

std::optional<TokenId> Tokenizer::find_token(std::string_view spelling) const {
  if (const auto added = pipeline_->added.find(spelling); added != pipeline_->added.end()) return added->second.id;
  const TokenId token = pipeline_->words->vocabulary().find(spelling);
  return token == tokenizer::kNoToken ? std::nullopt : std::optional(token);
}

std::vector<std::pair<TokenId, std::string_view>> Tokenizer::added_tokens() const {
  std::vector<std::pair<TokenId, std::string_view>> tokens;
  tokens.reserve(pipeline_->added.size());
  for (const auto& [content, token] : pipeline_->added) tokens.emplace_back(token.id, content);
  return tokens;
}

int Tokenizer::vocabulary_size() const { return count_of(pipeline_->facts); }

std::span<const TokenId> Tokenizer::prefix_tokens() const { return pipeline_->post_processor.prefix; }

std::span<const TokenId> Tokenizer::suffix_tokens() const { return pipeline_->post_processor.suffix; }

size_t Tokenizer::max_token_bytes() const { return pipeline_->max_token_bytes; }

}  // namespace estafet
