#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "api/request/fields.h"
#include "api/request/generation_request.h"

namespace estafet::api {

// How a route spells and defaults the length of its output.
struct OutputLength {
  std::string_view field = "max_tokens";
  int fallback = kMaxInt;  // cut to the room that the context leaves
  bool may_be_zero = false;
  bool is_ceiling = false;  // a length past that room is cut too, and not refused
};

// Makes prompts that fit the context together with their output, or refuses the field at fault.
class PromptBuilder {
 public:
  PromptBuilder(const Field& body, const GenerationRequest& request, const OutputLength& length);

  // Refuses a text that does not fit, having tokenized at most about a context of it.
  using Encode = std::function<std::optional<std::vector<TokenId>>(size_t max_tokens)>;
  std::vector<TokenId> tokenize(size_t bytes, const Encode& encode, std::string_view path) const;

  // With `has_special_tokens`, truncation keeps those that the tokenizer added. It never cuts through a tile.
  Prompt build(std::vector<TokenId> tokens, std::string_view path, bool has_special_tokens = false,
               const ChatImages& images = {}) const;

 private:
  void truncate(std::vector<TokenId>& tokens, std::vector<PromptImage>& tiles, bool has_special_tokens) const;
  int fit_output(int prompt_tokens, std::string_view path) const;

  const ServedModel& model_;
  OutputLength length_;
  std::optional<int> max_tokens_;
  std::optional<int> kept_tokens_;
  bool keep_start_ = false;
};

}  // namespace estafet::api
