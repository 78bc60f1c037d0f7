#include "api/reply/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "api/reply/logprobs.h"
#include "api/reply/written_list.h"
#include "base/json.h"
#include "http/message.h"
#include "http/sse.h"

namespace estafet::api {
namespace {

Json finish_reason_json(FinishReason reason) {
  if (reason == FinishReason::kNone) return nullptr;
  if (reason == FinishReason::kStop) return "stop";
  return reason == FinishReason::kLength ? "length" : "abort";
}

Json usage_json(const Usage& usage) {
  Json object = {{"prompt_tokens", usage.prompt_tokens},
                 {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
                 {"completion_tokens", usage.completion_tokens},
                 {"prompt_tokens_details", nullptr}};
  if (usage.cached_tokens) object["prompt_tokens_details"]["cached_tokens"] = *usage.cached_tokens;
  if (usage.reasoning_tokens) object["completion_tokens_details"]["reasoning_tokens"] = *usage.reasoning_tokens;
  return object;
}

Json in_envelope(const GenerationRequest& request, std::string_view object, Json members) {
  Json reply = {{"id", request.id}, {"object", object}, {"created", request.created}, {"model", request.model_name()}};
  // An ordered object copies its members when it grows, and the choices can be large.
  reply.get_ref<Json::object_t&>().reserve(reply.size() + members.size() + 2);
  for (auto& [name, value] : members.get_ref<Json::object_t&>()) reply[name] = std::move(value);
  return reply;
}

std::string dump_reply(const GenerationRequest& request, const Json& reply) {
  return request.sampling.logprobs || request.reply.prompt_logprobs ? dump_with_lists(reply) : dump_json(reply);
}

Json transfer_params_json(const GenerationRequest& request, const ReplySummary& summary) {
  return summary.ticket ? request.transfer.reply_params(*summary.ticket, request.model->options) : Json();
}

bool repeats_prompt(const GenerationRequest& request) {
  return request.reply.echo || request.reply.token_ids || request.prompt_scores;
}

}  // namespace

std::string format_whole_reply(const Dialect& dialect, const GenerationRequest& request,
                               std::span<const ChoiceDelta> choices, const ReplySummary& summary) {
  Json reply = in_envelope(request, dialect.names().object, dialect.whole(request, choices));
  reply["usage"] = usage_json(summary.usage);
  reply["kv_transfer_params"] = transfer_params_json(request, summary);
  return dump_reply(request, reply);
}

std::string format_events(const Dialect& dialect, const GenerationRequest& request, std::span<const ChoiceDelta> deltas,
                          const std::optional<ReplySummary>& summary) {
  std::vector<Json> chunks;
  for (const ChoiceDelta& delta : deltas) {
    std::vector<Json> parts = dialect.chunks(request, delta);
    for (Json& part : parts) {
      if (request.reply.continuous_usage) {
        // A delta's tokens are in its last chunk.
        const int unsent = &part == &parts.back() ? 0 : count_of(delta.tokens);
        part["usage"] = usage_json({.prompt_tokens = count_of(request.prompt_of(delta.index).tokens),
                                    .completion_tokens = delta.generated - unsent});
      }
      chunks.push_back(std::move(part));
    }
  }
  if (summary && request.reply.usage_chunk) {
    chunks.push_back({{"choices", Json::array()}, {"usage", usage_json(summary->usage)}});
  }
  if (summary && summary->ticket) chunks.back()["kv_transfer_params"] = transfer_params_json(request, *summary);

  std::string events;
  for (Json& chunk : chunks) {
    events +=
        http::format_event(dump_reply(request, in_envelope(request, dialect.names().chunk_object, std::move(chunk))));
  }
  if (summary) events += http::format_event(http::kDoneEvent);
  return events;
}

std::string format_error_events(const std::exception& error) {
  return http::format_event(http::error_response(error).body) + http::format_event(http::kDoneEvent);
}

int64_t repeated_prompt_entries(const GenerationRequest& request) {
  if (!repeats_prompt(request)) return 0;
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

size_t formatting_work(const GenerationRequest& request, std::span<const ChoiceDelta> deltas) {
  size_t work = 0;
  for (const ChoiceDelta& delta : deltas) {
    work += 1 + delta.tokens.size() * entries_per_token(request);
    if (delta.opens && repeats_prompt(request)) {
      work += request.prompt_of(delta.index).tokens.size() * (1 + request.prompt_scores.value_or(0));
    }
  }
  return work;
}

void add_choice_ending(Json& choice, const GenerationRequest& request, const ChoiceDelta& delta) {
  choice["finish_reason"] = finish_reason_json(delta.finish);
  Json& stop_reason = choice["stop_reason"];
  if (const auto* text = std::get_if<std::string>(&delta.stop_reason)) stop_reason = *text;
  if (const auto* token = std::get_if<TokenId>(&delta.stop_reason)) stop_reason = *token;

  Json& token_ids = choice["token_ids"];
  if (!request.reply.output_token_ids) return;
  token_ids = Json::array();
  for (const OutputToken& token : delta.tokens) token_ids.push_back(token.sample.token);
}

void add_prompt_details(Json& object, const GenerationRequest& request, const ChoiceDelta& delta) {
  object["prompt_token_ids"] = request.reply.token_ids ? Json(request.prompt_of(delta.index).tokens) : Json();
  object["prompt_logprobs"] = prompt_logprobs(request, delta);
  if (request.reply.prompt_text && delta.index == 0) object["prompt_text"] = *request.reply.prompt_text;
}

}  // namespace estafet::api
