#pragma once

#include <cstddef>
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
};

// Makes prompts that fit the context together with their output, or refuses the field at fault.
class PromptBuilder {
 public:
  PromptBuilder(const Field& body, const GenerationRequest& request, const OutputLength& length);

  // Refuses, without tokenizing it, a text that cannot possibly fit.
  void check_text_size(size_t bytes, std::string_view path) const;

  Prompt build(std::vector<TokenId> tokens, std::string_view path) const;

 private:
  void truncate(std::vector<TokenId>& tokens) const;
  int fit_output(int prompt_tokens, std::string_view path) const;

  const ServedModel& model_;
  OutputLength length_;
  std::optional<int> max_tokens_;
  std::optional<int> kept_tokens_;
  bool keep_start_ = false;
};

}  // namespace estafet::api
