// OpenAI's /v1/responses, without stored state.

#include <fmt/format.h>

#include <utility>

#include "translation/responses_tools.h"
#include "translation/translator.h"

namespace estafet::translation {
namespace {

using http::Field;

// The reasoning, text and calls of one answer are separate items here, and one message in a chat.
Json& answer_message(Json& messages, bool may_have_text) {
  const bool goes_on = !messages.empty() && messages.back()["role"] == "assistant" &&
                       (may_have_text || !messages.back().contains("content"));
  if (!goes_on) messages.push_back({{"role", "assistant"}});
  return messages.back();
}

void add_input_item(const Field& item, Json& messages) {
  const std::string type = item.find("type") ? item.require("type").text() : "message";
  if (type == "message") {
    const std::string& role = item.require("role").text();
    if (role != "assistant") messages.push_back({{"role", role}});
    Json& message = role == "assistant" ? answer_message(messages, /*may_have_text=*/false) : messages.back();
    message["content"] = chat_content(item.require("content"));
  } else if (type == "function_call" || type == "custom_tool_call") {
    const Json function = {{"name", function_name_of(item)},
                           {"arguments", type == "function_call" ? item.require("arguments").text()
                                                                 : arguments_of_input(item.require("input").text())}};
    answer_message(messages, /*may_have_text=*/true)["tool_calls"].push_back(
        {{"id", item.require("call_id").text()}, {"type", "function"}, {"function", function}});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", item.require("call_id").text()},
                        {"content", chat_content(item.require("output"))}});
  } else if (type == "reasoning") {
    const std::optional<Field> content = item.find("content");
    std::string text;
    for (const Field& part : content ? content->items(kMaxItems) : std::vector<Field>()) {
      text += part.require("text").text();
    }
    if (!text.empty()) answer_message(messages, /*may_have_text=*/false)["reasoning"] = text;
  } else if (type != "web_search_call") {
    item.refuse(fmt::format("has the type {}, which is not supported", http::quote(type)));
  }
}

Json input_messages(const Field& body) {
  Json messages = Json::array();
  if (const auto text = body.find("instructions")) messages.push_back({{"role", "system"}, {"content", text->text()}});
  const Field input = body.require("input");
  if (input.json().is_string()) {
    messages.push_back({{"role", "user"}, {"content", input.json()}});
  } else {
    for (const Field& item : input.items(kMaxItems)) add_input_item(item, messages);
  }
  return messages;
}

Json chosen_function(const Field& choice) {
  const Field type = choice.require("type");
  if (type.text() != "function" && type.text() != "custom") type.expect("'function' or 'custom'");
  return {{"type", "function"}, {"function", {{"name", function_name_of(choice)}}}};
}

void refuse_stored_state(const Field& body) {
  for (const char* name : {"previous_response_id", "previous_input_messages", "conversation", "prompt"}) {
    if (body.find(name)) http::refuse(name, "is not supported: nothing is stored, so send every item in input");
  }
  if (body.flag("background")) http::refuse("background", "is not supported: nothing is stored");
}

void refuse_missing_output(const Field& body) {
  if (const auto count = body.find("top_logprobs"); count && count->integer(0) > 0) {
    count->refuse("is not supported: use /v1/chat/completions");
  }
  const std::optional<Field> included = body.find("include");
  for (const Field& item : included ? included->items(kMaxItems) : std::vector<Field>()) {
    if (item.text() == "message.output_text.logprobs") item.refuse("is not supported: use /v1/chat/completions");
  }
  if (body.flag("enable_response_messages")) http::refuse("enable_response_messages", "is not supported");
}

class ResponsesTranslator final : public Translator {
 public:
  void fail(int /*status*/, const Json& error) override {
    Json response = response_with("failed");
    response["error"] = {{"code", "server_error"}, {"message", error["message"]}};
    send("response.failed", {{"response", std::move(response)}});
  }

  Json error_body(int /*status*/, const Json& error) const override { return {{"error", error}}; }

 private:
  using Kind = Block::Kind;

  Json chat_request(const Field& body) override {
    refuse_stored_state(body);
    refuse_missing_output(body);
    Json chat = {{"messages", input_messages(body)}};
    if (const auto limit = body.find("max_output_tokens")) chat["max_tokens"] = limit->integer(1);
    if (const auto tools = body.find("tools")) {
      for (const Field& tool : tools->items(kMaxItems)) tools_.add(tool, chat["tools"]);
    }
    if (const auto choice = body.find("tool_choice")) {
      chat["tool_choice"] = choice->json().is_string() ? choice->json() : chosen_function(*choice);
    }
    if (const auto text = body.find("text"); text && text->find("format")) {
      const Field format = text->require("format");
      chat["response_format"] = {{"type", format.require("type").text()}, {"json_schema", format.json()}};
    }
    if (const auto reasoning = body.find("reasoning")) copy_member(*reasoning, "effort", chat, "reasoning_effort");
    if (const auto truncation = body.find("truncation"); truncation && truncation->text() != "disabled") {
      if (truncation->text() != "auto") truncation->expect("'auto' or 'disabled'");
      chat["truncate_prompt_tokens"] = -1;
    }
    for (const char* name : {"parallel_tool_calls", "chat_template_kwargs", "stop", "include_reasoning"}) {
      copy_member(body, name, chat);
    }
    keep_settings(body);
    return chat;
  }

  // Keeps what a response repeats of its request. A stream writes that three times on the loop's thread, hence the
  // limit.
  void keep_settings(const Field& body) {
    constexpr size_t kMaxRepeatedBytes = size_t{4} << 20U;
    size_t bytes = 0;
    for (const char* name : {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning",
                             "temperature", "text", "tool_choice", "tools", "top_p"}) {
      copy_member(body, name, settings_);
      if (settings_.contains(name)) bytes += dump_json(settings_[name]).size();
      if (bytes > kMaxRepeatedBytes) {
        http::refuse(name, fmt::format("takes what a response repeats past the limit of {} bytes", kMaxRepeatedBytes));
      }
    }
  }

  const char* final_status() const { return answer().finish_reason == "length" ? "incomplete" : "completed"; }

  std::string item_id(size_t index) const {
    const Kind kind = answer().blocks[index].kind;
    const char* prefix = kind == Kind::kCall ? "fc" : "rs";
    return fmt::format("{}_{}_{}", kind == Kind::kText ? "msg" : prefix, answer().id, index);
  }

  static Json part_json(const Block& block) {
    if (block.kind == Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
  }

  Json item_json(size_t index, std::string_view status) const {
    const Block& block = answer().blocks[index];
    Json item = {{"id", item_id(index)}, {"status", status}};
    if (block.kind == Kind::kCall) {
      const ResponsesTools::Origin tool = tools_.origin_of(block.name);
      item.update({{"call_id", block.call_id}, {"name", tool.name}});
      if (!tool.space.empty()) item["namespace"] = tool.space;
      item.update(tool.is_custom ? Json{{"type", "custom_tool_call"}, {"input", input_of_arguments(block.text)}}
                                 : Json{{"type", "function_call"}, {"arguments", block.text}});
      return item;
    }
    item["content"] = status == "in_progress" ? Json::array() : Json::array({part_json(block)});
    item.update(block.kind == Kind::kText ? Json{{"type", "message"}, {"role", "assistant"}}
                                          : Json{{"type", "reasoning"}, {"summary", Json::array()}});
    return item;
  }

  Json response_with(std::string_view status) const {
    const Answer& state = answer();
    Json response = {{"id", "resp_" + state.id},
                     {"object", "response"},
                     {"created_at", state.created},
                     {"model", state.model},
                     {"status", status},
                     {"output", Json::array()},
                     {"error", nullptr},
                     {"usage", nullptr},
                     {"incomplete_details", nullptr},
                     {"store", false}};
    response.update(settings_);
    if (status == "incomplete") response["incomplete_details"]["reason"] = "max_output_tokens";
    if (status == "in_progress") return response;
    for (size_t index = 0; index < state.blocks.size(); ++index) {
      const bool whole = index + 1 < state.blocks.size() || status == "completed";
      response["output"].push_back(item_json(index, whole ? "completed" : "incomplete"));
    }
    response["usage"] = {{"input_tokens", state.prompt_tokens},
                         {"input_tokens_details", {{"cached_tokens", state.cached_tokens}, {"cache_write_tokens", 0}}},
                         {"output_tokens", state.output_tokens},
                         {"output_tokens_details", {{"reasoning_tokens", state.reasoning_tokens}}},
                         {"total_tokens", state.prompt_tokens + state.output_tokens}};
    return response;
  }

  Json reply() const override { return response_with(final_status()); }

  void send(std::string_view type, Json members) {
    members["sequence_number"] = events_sent_++;
    emit(type, std::move(members));
  }

  size_t last() const { return answer().blocks.size() - 1; }
  const Block& block() const { return answer().blocks.back(); }

  void send_for_item(std::string_view type, Json members) {
    members.update({{"item_id", item_id(last())}, {"output_index", last()}});
    if (block().kind != Kind::kCall) members["content_index"] = 0;
    send(type, std::move(members));
  }

  void send_text(std::string_view stage, Json members) {
    const char* stream = block().kind == Kind::kCall ? "function_call_arguments" : "reasoning_text";
    if (block().kind == Kind::kText) {
      stream = "output_text";
      members["logprobs"] = Json::array();
    }
    send_for_item(fmt::format("response.{}.{}", stream, stage), std::move(members));
  }

  void on_start() override {
    for (const char* type : {"response.created", "response.in_progress"}) {
      send(type, {{"response", response_with("in_progress")}});
    }
  }

  void on_block_start() override {
    send("response.output_item.added", {{"output_index", last()}, {"item", item_json(last(), "in_progress")}});
    if (block().kind != Kind::kCall) send_for_item("response.content_part.added", {{"part", part_json(block())}});
  }

  // A custom call is not streamed piece by piece: its input is known only once the arguments are whole.
  bool is_custom_call() const { return block().kind == Kind::kCall && tools_.origin_of(block().name).is_custom; }

  void on_block_text(const std::string& text) override {
    if (!is_custom_call()) send_text("delta", {{"delta", text}});
  }

  void on_block_end(bool is_last) override {
    if (is_custom_call()) {
      const std::string input = input_of_arguments(block().text);
      send_for_item("response.custom_tool_call_input.delta", {{"delta", input}});
      send_for_item("response.custom_tool_call_input.done", {{"input", input}});
    } else if (block().kind == Kind::kCall) {
      send_text("done", {{"name", tools_.origin_of(block().name).name}, {"arguments", block().text}});
    } else {
      send_text("done", {{"text", block().text}});
      send_for_item("response.content_part.done", {{"part", part_json(block())}});
    }
    send("response.output_item.done",
         {{"output_index", last()}, {"item", item_json(last(), is_last ? final_status() : "completed")}});
  }

  void on_end() override { send(fmt::format("response.{}", final_status()), {{"response", reply()}}); }

  // What a response repeats of its request.
  Json settings_ = {{"parallel_tool_calls", true}, {"tool_choice", "auto"}, {"tools", Json::array()}};
  ResponsesTools tools_;
  int64_t events_sent_ = 0;
};

}  // namespace

std::shared_ptr<Translator> responses_translator() { return std::make_shared<ResponsesTranslator>(); }

}  // namespace estafet::translation
