#include "text/tokenizer.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/bpe/added_tokens.h"
#include "text/bpe/decoder.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/post_processor.h"
#include "text/bpe/pre_tokenizer.h"
#include "text/bpe/string_list.h"
#include "text/bpe/tiktoken_file.h"
#include "text/bpe/tokenizer_file.h"
#include "text/bpe/word_encoder.h"
#include "text/detokenizer.h"
#include "text/gguf_text.h"

namespace estafet {
namespace {

constexpr const char* kTiktokenFile = "tiktoken.model";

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

template <typename Component, typename... Extra>
Component read_section(const Json& tree, const char* name, Extra&... extra) {
  return with_error_context(name, [&] { return Component(tree.value(name, Json()), extra...); });
}

}  // namespace

struct Tokenizer::Pipeline {
  struct TokenFacts {
    const bpe::AddedToken* added = nullptr;
    bool fallback_byte = false;
  };

  explicit Pipeline(bpe::TokenizerFile file)
      : words(read_section<bpe::WordEncoder>(file.tree, "model", file)),
        normalizer(read_section<bpe::Normalizer>(file.tree, "normalizer")),
        pre_tokenizer(read_section<bpe::PreTokenizer>(file.tree, "pre_tokenizer")),
        post_processor(read_section<bpe::PostProcessor>(file.tree, "post_processor")),
        decoder(read_section<bpe::Decoder>(file.tree, "decoder")),
        added(with_error_context(
            "added_tokens",
            [&] { return bpe::read_added_tokens(file.tree["added_tokens"], words.vocabulary(), normalizer); })),
        added_in_raw_text(added, /*normalized=*/false),
        added_in_normalized_text(added, /*normalized=*/true),
        facts(words.vocabulary().id_limit()) {
    for (const auto& [content, token] : added) {
      if (token.id >= count_of(facts)) facts.resize(token.id + 1);
      facts[token.id].added = &token;
      max_token_bytes = std::max(max_token_bytes, content.size());
    }
    for (TokenId token = 0; token < count_of(facts); ++token) {
      const bpe::DecodedToken decoded = decoder.decode(spelling(token), /*first=*/false);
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
    const bpe::AddedToken* added_token = facts_of(token).added;
    if (added_token != nullptr) return added_token->spelling;
    return words.vocabulary().spelling(token);
  }

  void append_tokens(std::string_view text, std::vector<TokenId>& tokens) const {
    const bpe::OnPiece on_text =
        pre_tokenizer.feeding([&](bpe::Piece word) { words.append_tokens(word.text, tokens); });
    added_in_raw_text.split({text, /*starts_text=*/true}, tokens, [&](bpe::Piece raw) {
      added_in_normalized_text.split({normalizer.apply(raw.text), raw.starts_text}, tokens, on_text);
    });
  }

  bpe::WordEncoder words;
  bpe::Normalizer normalizer;
  bpe::PreTokenizer pre_tokenizer;
  bpe::PostProcessor post_processor;
  bpe::Decoder decoder;
  bpe::AddedTokens added;
  bpe::AddedTokenFinder added_in_raw_text;
  bpe::AddedTokenFinder added_in_normalized_text;
  std::vector<TokenFacts> facts;
  bpe::StringList bytes;
  size_t max_token_bytes = 1;
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

std::optional<std::filesystem::path> Tokenizer::find_file(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const char* name : {"tokenizer.json", kTiktokenFile}) {
    if (std::filesystem::exists(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

Tokenizer Tokenizer::load(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  if (file.filename() != kTiktokenFile) return parse(text, file.string());
  const Json config = read_json_file(file.parent_path() / "tokenizer_config.json");
  return Tokenizer(with_error_context(
      file.string(), [&] { return std::make_shared<Pipeline>(bpe::read_tiktoken_file(text, config)); }));
}

Tokenizer Tokenizer::parse(std::string_view json, std::string_view source) {
  return Tokenizer(with_error_context(source, [&] { return std::make_shared<Pipeline>(bpe::TokenizerFile(json)); }));
}

Tokenizer Tokenizer::from_gguf(const Json& metadata, std::string_view source) {
  return Tokenizer(
      with_error_context(source, [&] { return std::make_shared<Pipeline>(read_gguf_tokenizer(metadata)); }));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = pipeline_->post_processor.prefix;
  pipeline_->append_tokens(to_valid_utf8(text), tokens);
  if (add_special_tokens) tokens.insert(tokens.end(), suffix_tokens().begin(), suffix_tokens().end());
  return tokens;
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
  const bpe::AddedToken* added = pipeline_->facts_of(token).added;
  return added != nullptr && added->special;
}

bool Tokenizer::is_fallback_byte(TokenId token) const { return pipeline_->facts_of(token).fallback_byte; }

std::optional<TokenId> Tokenizer::find_token(std::string_view spelling) const {
  if (const auto added = pipeline_->added.find(spelling); added != pipeline_->added.end()) return added->second.id;
  const TokenId token = pipeline_->words.vocabulary().find(spelling);
  return token == bpe::kNoToken ? std::nullopt : std::optional(token);
}

int Tokenizer::vocabulary_size() const { return count_of(pipeline_->facts); }

std::span<const TokenId> Tokenizer::prefix_tokens() const { return pipeline_->post_processor.prefix; }

std::span<const TokenId> Tokenizer::suffix_tokens() const { return pipeline_->post_processor.suffix; }

size_t Tokenizer::max_token_bytes() const { return pipeline_->max_token_bytes; }

}  // namespace estafet
