#include "api/request/prompt_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "api/request/limits.h"

namespace estafet::api {

PromptBuilder::PromptBuilder(const Field& body, const GenerationRequest& request, const OutputLength& length)
    : model_(*request.model), length_(length) {
  if (const auto field = body.find(length.field)) max_tokens_ = field->integer(length.may_be_zero ? 0 : 1);

  if (const auto field = body.find("truncate_prompt_tokens")) {
    const int context = model_.options.max_model_len;
    const int kept = field->integer(-1, context);
    if (kept == 0) field->expect("at least 1, or -1 for as many as fit");
    kept_tokens_ = kept > 0 ? kept : std::max(1, context - max_tokens_.value_or(1));
  }
  if (const auto side = body.find("truncation_side")) {
    keep_start_ = side->text() == "right";
    if (!keep_start_ && side->text() != "left") side->expect("'left' or 'right'");
  }
  if (request.transfer.is_prefill()) max_tokens_ = 1;
}

void PromptBuilder::check_text_size(size_t bytes, std::string_view path) const {
  const int context = model_.options.max_model_len;
  const size_t fitting_bytes = model_.tokenizer_for(path).max_token_bytes() * context;
  if (bytes <= fitting_bytes) return;
  if (!kept_tokens_) {
    refuse(path, fmt::format("has {} bytes of text, too many for this model's maximum context length of {} tokens",
                             bytes, context));
  }
  if (bytes > kMaxLooseTextBytes) {
    refuse(path, fmt::format("has {} bytes of text; the limit before truncation is {}", bytes, kMaxLooseTextBytes));
  }
}

Prompt PromptBuilder::build(std::vector<TokenId> tokens, std::string_view path) const {
  if (tokens.empty()) refuse(path, "must not be empty");
  truncate(tokens);
  // A tokenizer may know added tokens for which the model has no embedding.
  if (const TokenId highest = std::ranges::max(tokens); highest >= model_.options.vocabulary_size) {
    refuse(path, fmt::format("holds token {}, which is outside the model's vocabulary of {}", highest,
                             model_.options.vocabulary_size));
  }
  const int max_tokens = fit_output(count_of(tokens), path);
  return {.tokens = std::move(tokens), .max_tokens = max_tokens};
}

void PromptBuilder::truncate(std::vector<TokenId>& tokens) const {
  if (!kept_tokens_ || count_of(tokens) <= *kept_tokens_) return;
  const auto first = keep_start_ ? tokens.begin() : tokens.end() - *kept_tokens_;
  tokens = std::vector<TokenId>(first, first + *kept_tokens_);
}

int PromptBuilder::fit_output(int prompt_tokens, std::string_view path) const {
  const int context = model_.options.max_model_len;
  const int room = context - prompt_tokens;
  if (room < (max_tokens_ == 0 ? 0 : 1)) {
    refuse(path, fmt::format("has {} tokens, but this model's maximum context length is {} tokens, output included. "
                             "Shorten it, or raise --max-model-len",
                             prompt_tokens, context));
  }
  if (max_tokens_ > room) {
    refuse(length_.field,
           fmt::format("is too large: {}. This model's maximum context length is {} tokens and {} has {}, which leaves "
                       "room for {}",
                       *max_tokens_, context, path, prompt_tokens, room));
  }
  return std::min({max_tokens_.value_or(length_.fallback), room, model_.options.sampling.max_tokens.value_or(room)});
}

}  // namespace estafet::api
