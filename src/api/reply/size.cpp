#include "api/reply/size.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/request/limits.h"

namespace estafet::api {

int64_t repeated_prompt_entries(const GenerationRequest& request) {
  if (!request.reply.echo && !request.reply.token_ids && !request.prompt_scores) return 0;
  int64_t tokens = 0;
  // A chat echoes its last message whole, however little of it is in the prompt.
  constexpr int64_t kBytesPerEntry = 64;
  for (const Prompt& prompt : request.prompts) {
    tokens += std::max<int64_t>(std::ssize(prompt.tokens), std::ssize(prompt.echo) / kBytesPerEntry);
  }
  return tokens * request.choices_per_prompt * (1 + request.prompt_scores.value_or(0));
}

int64_t entries_per_token(const GenerationRequest& request) { return 1 + request.sampling.logprobs.value_or(0); }

void check_reply_size(const Field& body, const GenerationRequest& request) {
  int64_t entries = repeated_prompt_entries(request);
  if (entries > kMaxReplyEntries) {
    const char* other_cause = request.prompt_scores ? "prompt_logprobs" : "return_token_ids";
    refuse_reply_size(request.reply.echo ? "echo" : other_cause, entries);
  }
  const bool has_length = body.find("max_tokens") || body.find("max_completion_tokens");
  if (request.reply.stream || !request.sampling.logprobs || !has_length) return;
  for (const Prompt& prompt : request.prompts) {
    entries += entries_per_token(request) * prompt.max_tokens * request.choices_per_prompt;
  }
  if (entries > kMaxReplyEntries) refuse_reply_size(body.find("top_logprobs") ? "top_logprobs" : "logprobs", entries);
}

void refuse_reply_size(std::string_view field, int64_t entries) {
  refuse(field, fmt::format("would put {} tokens and logprobs in the reply at once; the limit is {}. Split the request",
                            entries, kMaxReplyEntries));
}

}  // namespace estafet::api
