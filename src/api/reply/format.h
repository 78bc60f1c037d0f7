#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>

#include "api/dialect.h"
#include "api/reply/choice.h"
#include "api/request/generation_request.h"
#include "base/json_fwd.h"
#include "transfer/ticket.h"

// What the replies of OpenAI's routes have in common.
namespace estafet::api {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t completion_tokens = 0;
  std::optional<int64_t> cached_tokens;
  std::optional<int64_t> reasoning_tokens;
};

// What is known once every choice has finished.
struct ReplySummary {
  Usage usage;
  std::optional<Ticket> ticket;
};

std::string format_whole_reply(const Dialect& dialect, const GenerationRequest& request,
                               std::span<const ChoiceDelta> choices, const ReplySummary& summary);

// Server-sent events for these deltas. A summary comes with the last of them, and ends the stream.
std::string format_events(const Dialect& dialect, const GenerationRequest& request, std::span<const ChoiceDelta> deltas,
                          const std::optional<ReplySummary>& summary);

// Ends a stream that has begun.
std::string format_error_events(const std::exception& error);

// About how many tokens and logprobs formatting these deltas would write.
size_t formatting_work(const GenerationRequest& request, std::span<const ChoiceDelta> deltas);

// For dialects: adds finish_reason, stop_reason and token_ids to a choice.
void add_choice_ending(Json& choice, const GenerationRequest& request, const ChoiceDelta& delta);
// For dialects: adds prompt_logprobs and prompt_token_ids, for a delta that opens its choice.
void add_prompt_details(Json& object, const GenerationRequest& request, const ChoiceDelta& delta);

}  // namespace estafet::api
