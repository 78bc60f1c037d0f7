#include <string>
#include <utility>

#include "api/chat_prompt.h"
#include "api/common_fields.h"
#include "api/dialect.h"
#include "api/logprobs.h"
#include "api/prompt_builder.h"
#include "api/reply_format.h"
#include "base/json.h"

namespace estafet::api {
namespace {

// Tools reach the template, but the answer is never parsed for calls.
void check_tool_choice(const Field& body) {
  const std::optional<Field> choice = body.find("tool_choice");
  if (!choice || choice->json() == "none") return;
  const std::optional<Field> tools = body.find("tools");
  if (choice->json() == "auto" && (!tools || tools->list().empty())) return;
  choice->refuse(
      "is supported only as 'none': this server does not parse tool calls. Leave it out to get them as text");
}

std::optional<int> read_chat_logprobs(const Field& body, const ApiOptions& options) {
  const int alternatives = read_logprob_count(body, "top_logprobs", options).value_or(0);
  if (body.flag("logprobs")) return alternatives;
  if (alternatives > 0) refuse("top_logprobs", "is only allowed when logprobs is true");
  return std::nullopt;
}

Json chat_choice(const GenerationRequest& request, const ChoiceDelta& delta, const char* key, Json message) {
  Json choice = {{"index", delta.index}, {key, std::move(message)}, {"logprobs", nullptr}};
  add_choice_ending(choice, request, delta);
  choice["logprobs"] = chat_logprobs(request, delta);
  return choice;
}

class ChatDialect final : public Dialect {
 public:
  Names names() const override {
    return {.id_prefix = "chatcmpl-", .object = "chat.completion", .chunk_object = "chat.completion.chunk"};
  }

  void read(const Field& body, GenerationRequest& request) const override {
    check_tool_choice(body);
    request.sampling.logprobs = read_chat_logprobs(body, request.model->options);
    const PromptBuilder builder(body, request,
                                {.field = body.find("max_completion_tokens") ? "max_completion_tokens" : "max_tokens"});

    ChatPrompt chat = render_chat_prompt(body, *request.model);
    builder.check_text_size(chat.text.size(), "messages");
    request.prompts.push_back(builder.build(encode_chat_prompt(body, *request.model, chat.text), "messages"));
    request.reply.role = std::move(chat.answer_role);
    if (request.reply.echo) request.prompts.back().echo = std::move(chat.answer_start);
  }

  Json whole(const GenerationRequest& request, std::span<const ChoiceDelta> choices) const override {
    Json members = {{"choices", Json::array()}};
    add_prompt_details(members, request, choices.front());
    for (const ChoiceDelta& choice : choices) {
      Json message = {{"role", request.reply.role},
                      {"content", request.prompts.front().echo + choice.text},
                      {"refusal", nullptr},
                      {"tool_calls", Json::array()},
                      {"reasoning", nullptr}};
      members["choices"].push_back(chat_choice(request, choice, "message", std::move(message)));
    }
    return members;
  }

  std::vector<Json> chunks(const GenerationRequest& request, const ChoiceDelta& delta) const override {
    std::vector<Json> parts;
    if (delta.opens) {
      Json& opening = parts.emplace_back();
      opening["choices"].push_back(
          {{"index", delta.index},
           {"delta", {{"role", request.reply.role}, {"content", request.prompts.front().echo}}},
           {"logprobs", nullptr},
           {"finish_reason", nullptr}});
      add_prompt_details(opening, request, delta);
    }
    parts.emplace_back()["choices"].push_back(chat_choice(request, delta, "delta", {{"content", delta.text}}));
    return parts;
  }
};

}  // namespace

const Dialect& chat_dialect() {
  static const ChatDialect dialect;
  return dialect;
}

}  // namespace estafet::api
