#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>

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

// A reply's size is counted in entries: one for each token, and one for each logprob. The first gives those of the
// prompts, for each choice that repeats one.
int64_t repeated_prompt_entries(const GenerationRequest& request);
int64_t entries_per_token(const GenerationRequest& request);
// Refuses a request that asks for too many entries. One that might merely grow too long is left to run.
void check_reply_size(const Field& body, const GenerationRequest& request);
[[noreturn]] void refuse_reply_size(std::string_view field, int64_t entries);
// About how many entries formatting these deltas would write.
size_t formatting_work(const GenerationRequest& request, std::span<const ChoiceDelta> deltas);

// For dialects: adds finish_reason, stop_reason and token_ids to a choice.
void add_choice_ending(Json& choice, const GenerationRequest& request, const ChoiceDelta& delta);
// For dialects: adds prompt_logprobs and prompt_token_ids, for a delta that opens its choice.
void add_prompt_details(Json& object, const GenerationRequest& request, const ChoiceDelta& delta);

}  // namespace estafet::api
