#include <string>
#include <utility>

#include "api/dialect.h"
#include "api/reply/format.h"
#include "api/reply/logprobs.h"
#include "api/request/answer_form.h"
#include "api/request/chat_prompt.h"
#include "api/request/common_fields.h"
#include "api/request/prompt_builder.h"
#include "base/hash.h"
#include "base/json.h"
#include "translation/translator.h"

namespace estafet::api {
namespace {

std::optional<int> read_chat_logprobs(const Field& body, const ApiOptions& options) {
  const int alternatives = read_logprob_count(body, "top_logprobs", options).value_or(0);
  if (body.flag("logprobs")) return alternatives;
  if (alternatives > 0) refuse("top_logprobs", "is only allowed when logprobs is true");
  return std::nullopt;
}

// The id comes back in the next turn, where some templates print it or check its form.
std::string call_id(const GenerationRequest& request, const ToolCallPiece& piece) {
  if (!piece.id.empty()) return piece.id;
  return request.syntax.calls->id == CallId::kNineCharacters ? random_hex(10).substr(1) : "call_" + random_hex(24);
}

Json tool_calls_json(const GenerationRequest& request, const ChoiceDelta& delta) {
  Json calls = Json::array();
  for (const ToolCallPiece& piece : delta.calls) {
    Json& call = calls.emplace_back();
    if (request.reply.stream) call["index"] = piece.index;
    if (!piece.name.empty()) {
      call.update({{"id", call_id(request, piece)}, {"type", "function"}, {"function", {{"name", piece.name}}}});
    }
    call["function"]["arguments"] = piece.arguments;
  }
  return calls;
}

bool lacks_content(const ChoiceDelta& delta) {
  return delta.text.empty() && !(delta.reasoning.empty() && delta.calls.empty());
}

Json chat_delta(const GenerationRequest& request, const ChoiceDelta& delta) {
  Json members;
  if (!lacks_content(delta)) members["content"] = delta.text;
  if (!delta.reasoning.empty()) members["reasoning"] = delta.reasoning;
  if (!delta.calls.empty()) members["tool_calls"] = tool_calls_json(request, delta);
  return members;
}

Json chat_choice(const GenerationRequest& request, const ChoiceDelta& delta, const char* key, Json message) {
  Json choice = {{"index", delta.index}, {key, std::move(message)}, {"logprobs", nullptr}};
  add_choice_ending(choice, request, delta);
  if (delta.finish == FinishReason::kStop && delta.has_called && !request.reply.named_tool) {
    choice["finish_reason"] = "tool_calls";
  }
  choice["logprobs"] = chat_logprobs(request, delta);
  return choice;
}

class ChatDialect final : public Dialect {
 public:
  Names names() const override {
    return {.id_prefix = "chatcmpl-", .object = "chat.completion", .chunk_object = "chat.completion.chunk"};
  }

  void read(const Field& body, GenerationRequest& request) const override {
    request.sampling.logprobs = read_chat_logprobs(body, request.model->options);
    const PromptBuilder builder(body, request,
                                {.field = body.find("max_completion_tokens") ? "max_completion_tokens" : "max_tokens",
                                 .is_ceiling = body.flag(translation::kMaxTokensIsCeiling)});

    ChatPrompt chat = render_chat_prompt(body, *request.model, request.images);
    const std::string& text = chat.marked.text;
    const auto encode = [&](size_t max_tokens) {
      return encode_chat_prompt(body, *request.model, chat.marked, max_tokens);
    };
    request.prompts.push_back(builder.build(builder.tokenize(text.size(), encode, "messages"), "messages",
                                            body.flag("add_special_tokens"), request.images));
    read_chat_form(body, text, request);
    if (body.flag("return_prompt_text")) request.reply.prompt_text = text;
    request.reply.role = std::move(chat.answer_role);
    if (request.reply.echo) request.prompts.back().echo = std::move(chat.answer_start);
  }

  Json whole(const GenerationRequest& request, std::span<const ChoiceDelta> choices) const override {
    Json members = {{"choices", Json::array()}};
    add_prompt_details(members, request, choices.front());
    for (const ChoiceDelta& choice : choices) {
      const std::string content = request.prompts.front().echo + choice.text;
      Json message = {{"role", request.reply.role},
                      {"content", content.empty() && lacks_content(choice) ? Json() : Json(content)},
                      {"refusal", nullptr},
                      {"tool_calls", tool_calls_json(request, choice)},
                      {"reasoning", choice.reasoning.empty() ? Json() : Json(choice.reasoning)}};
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
    parts.emplace_back()["choices"].push_back(chat_choice(request, delta, "delta", chat_delta(request, delta)));
    return parts;
  }
};

}  // namespace

const Dialect& chat_dialect() {
  static const ChatDialect dialect;
  return dialect;
}

}  // namespace estafet::api
