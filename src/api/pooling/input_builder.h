#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/request/fields.h"
#include "api/served_model.h"
#include "model/pooling/pooling_model.h"

namespace estafet::api {

// What one request may ask for. docs/embeddings.md lists these.
inline constexpr size_t kMaxPoolingInputs = 2048;
inline constexpr int64_t kMaxPoolingTokens = int64_t{1} << 22U;

// A query or a document, without special tokens.
struct PairText {
  std::string text;
  std::vector<TokenId> tokens;
  std::string path;
};

// Cohere's and Jina's clients may send a text as {"text": ...}.
Field unwrapped(const Field& text);

// Makes the inputs of one request, which fit the model. It refuses the field at fault.
class InputBuilder {
 public:
  InputBuilder(const Field& body, const ServedModel& model);

  // A string, or a list of token ids.
  void add(const Field& input);

  // Keeps at most the first `most_tokens`, unless that is 0.
  PairText read_text(const Field& field, int most_tokens) const;
  void add_alone(const PairText& text);
  void add_pair(const PairText& query, const PairText& document);

  std::vector<PoolingInput> take() { return std::move(inputs_); }

 private:
  // Unless it may be cut, a text that is far too long is refused without reading it all.
  std::vector<TokenId> encode(const Field& field, const std::string& text, bool may_be_cut) const;
  void add_framed(std::vector<TokenId> tokens, bool with_special_tokens, const std::string& path);
  PoolingInput join(std::span<const TokenId> query, std::span<const TokenId> document) const;
  std::vector<TokenId> join_as_text(const std::string& query, const std::string& document) const;
  std::span<const TokenId> kept(std::span<const TokenId> tokens, size_t count) const;
  void push(PoolingInput input, const std::string& path);

  const Field& body_;
  const ServedModel& model_;
  const PoolingOptions& options_;
  std::optional<int> kept_tokens_;
  bool keeps_start_ = true;
  bool adds_special_tokens_;
  std::vector<PoolingInput> inputs_;
  int64_t all_tokens_ = 0;
};

}  // namespace estafet::api
