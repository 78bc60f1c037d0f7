#include "api/request/prompt_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "api/request/fields.h"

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
  keep_start_ = truncation_keeps_start(body, /*fallback=*/false);
  if (request.transfer.is_prefill()) max_tokens_ = 1;
}

std::vector<TokenId> PromptBuilder::tokenize(size_t bytes, const Encode& encode, std::string_view path) const {
  const int context = model_.options.max_model_len;
  const bool may_fit = bytes <= model_.tokenizer_for(path).max_token_bytes() * context;
  if (kept_tokens_) {
    if (may_fit || bytes <= kMaxLooseTextBytes) return *encode(http::kAnySize);
    refuse(path, fmt::format("has {} bytes of text; the limit before truncation is {}", bytes, kMaxLooseTextBytes));
  }
  // A prompt that is only somewhat too long is counted, since clients trim by the number in the error.
  std::optional<std::vector<TokenId>> tokens = may_fit ? encode(size_t{2} * context) : std::nullopt;
  if (tokens) return *std::move(tokens);
  refuse(path, fmt::format("has {} bytes of text, too many for this model's maximum context length of {} tokens", bytes,
                           context));
}

Prompt PromptBuilder::build(std::vector<TokenId> tokens, std::string_view path, bool has_special_tokens,
                            const ChatImages& images) const {
  if (tokens.empty()) refuse(path, "must not be empty");
  std::vector<PromptImage> tiles = expand_image_tokens(tokens, images, model_);
  truncate(tokens, tiles, has_special_tokens);
  if (tokens.empty()) refuse("truncate_prompt_tokens", "leaves nothing of the prompt, since an image is not cut");
  model_.check_tokens(tokens, path);
  const int max_tokens = fit_output(count_of(tokens), path);
  return {.tokens = std::move(tokens), .max_tokens = max_tokens, .images = std::move(tiles)};
}

void PromptBuilder::truncate(std::vector<TokenId>& tokens, std::vector<PromptImage>& tiles,
                             bool has_special_tokens) const {
  if (!kept_tokens_ || count_of(tokens) <= *kept_tokens_) return;
  int before = has_special_tokens ? count_of(model_.tokenizer->prefix_tokens()) : 0;
  int after = has_special_tokens ? count_of(model_.tokenizer->suffix_tokens()) : 0;
  if (before + after > *kept_tokens_) before = after = 0;
  const int dropped = count_of(tokens) - *kept_tokens_;
  const int first = keep_start_ ? count_of(tokens) - after - dropped : before;
  Range cut{first, first + dropped};
  std::erase_if(tiles, [&](const PromptImage& tile) {
    // Nor may a tile end the prompt, whose last token runs apart from the others in a split or under a grammar.
    if (tile.tokens.begin >= cut.end || tile.tokens.end + (keep_start_ ? 1 : 0) <= first) return false;
    cut = {std::min(cut.begin, tile.tokens.begin), std::max(cut.end, tile.tokens.end)};
    return true;
  });
  for (PromptImage& tile : tiles) {
    if (tile.tokens.begin >= cut.end) tile.tokens = {tile.tokens.begin - cut.size(), tile.tokens.end - cut.size()};
  }
  tokens.erase(tokens.begin() + cut.begin, tokens.begin() + cut.end);
  tokens.shrink_to_fit();
}

int PromptBuilder::fit_output(int prompt_tokens, std::string_view path) const {
  const int context = model_.options.max_model_len;
  const int room = context - prompt_tokens;
  if (room < (max_tokens_ == 0 ? 0 : 1)) {
    refuse(path, fmt::format("has {} tokens, but this model's maximum context length is {} tokens, output included. "
                             "Shorten it, or raise --max-model-len",
                             prompt_tokens, context));
  }
  if (max_tokens_ > room && !length_.is_ceiling) {
    refuse(length_.field,
           fmt::format("is too large: {}. This model's maximum context length is {} tokens and {} has {}, which leaves "
                       "room for {}",
                       *max_tokens_, context, path, prompt_tokens, room));
  }
  const SamplingDefaults& defaults = model_.options.sampling;
  const int wanted = max_tokens_.value_or(std::min(length_.fallback, defaults.max_tokens.value_or(room)));
  return std::min({wanted, room, defaults.max_tokens_cap.value_or(room)});
}

}  // namespace estafet::api
