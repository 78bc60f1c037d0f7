// Anthropic's /v1/messages.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "http/client.h"
#include "translation/translator.h"

namespace estafet::translation {
namespace {

using http::Field;

// Claude Code opens with a block for Anthropic's accounts that changes each time, and would end every cached prefix.
void add_system_text(const Field& system, Json& messages) {
  Json content = chat_content(system);
  if (content.is_array()) {
    std::erase_if(content.get_ref<Json::array_t&>(), [](const Json& part) {
      return part.contains("text") &&
             part["text"].get_ref<const std::string&>().starts_with("x-anthropic-billing-header");
    });
    if (content.empty()) return;
  }
  messages.push_back({{"role", "system"}, {"content", std::move(content)}});
}

// A chat has a message for each tool result, and they come before the rest of what the user says.
void add_turn(const Field& turn, Json& messages) {
  const Field role = turn.require("role");
  const Field content = turn.require("content");
  if (role.text() == "system") return add_system_text(content, messages);
  if (role.text() != "user" && role.text() != "assistant") role.expect("'user', 'assistant' or 'system'");
  Json message = {{"role", role.text()}, {"content", content.json().is_string() ? content.json() : Json::array()}};
  std::string reasoning;
  bool has_results = false;
  for (const Field& block : content.json().is_string() ? std::vector<Field>() : content.items(kMaxItems)) {
    const std::string& type = block.require("type").text();
    if (type == "text") {
      message["content"].push_back({{"type", "text"}, {"text", block.require("text").text()}});
    } else if (type == "image") {
      message["content"].push_back(image_part(block));
    } else if (type == "thinking") {
      reasoning += block.require("thinking").text();
    } else if (type == "tool_use") {
      const Json function = {{"name", block.require("name").text()}, {"arguments", block.require("input").object()}};
      message["tool_calls"].push_back(
          {{"id", block.require("id").text()}, {"type", "function"}, {"function", function}});
    } else if (type == "tool_result") {
      const std::optional<Field> result = block.find("content");
      messages.push_back({{"role", "tool"},
                          {"tool_call_id", block.require("tool_use_id").text()},
                          {"content", result ? chat_content(*result) : Json("")}});
      has_results = true;
    } else if (type != "redacted_thinking" && type != "tool_reference") {
      block.refuse(
          fmt::format("has the type {}, but only text, images, thinking and tools are supported", http::quote(type)));
    }
  }
  if (!reasoning.empty()) message["reasoning"] = std::move(reasoning);
  if (!has_results || !message["content"].empty()) messages.push_back(std::move(message));
}

Json messages_tool(const Field& tool) {
  if (const auto type = tool.find("type"); type && type->text() != "custom") {
    type->refuse("names a built-in tool, but only tools with an input_schema are supported");
  }
  Json function = {{"name", tool.require("name").text()}};
  copy_member(tool, "description", function);
  function["parameters"] = tool.require("input_schema").object();
  copy_member(tool, "strict", function);
  return {{"type", "function"}, {"function", std::move(function)}};
}

Json messages_tool_choice(const Field& choice) {
  const Field type = choice.require("type");
  if (type.text() == "tool") return {{"type", "function"}, {"function", {{"name", choice.require("name").text()}}}};
  if (type.text() == "any") return "required";
  if (type.text() != "auto" && type.text() != "none") type.expect("'auto', 'any', 'tool' or 'none'");
  return type.json();
}

const char* messages_error_type(int status) {
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status >= 500 ? "api_error" : "invalid_request_error";
}

class MessagesTranslator final : public Translator {
 public:
  void fail(int status, const Json& error) override { emit("error", error_body(status, error)); }

  Json error_body(int status, const Json& error) const override {
    return {{"type", "error"}, {"error", {{"type", messages_error_type(status)}, {"message", error["message"]}}}};
  }

 private:
  using Kind = Block::Kind;

  Json chat_request(const Field& body) override {
    Json chat = messages_prompt(body);
    chat["max_tokens"] = body.require("max_tokens").integer(1);
    chat[kMaxTokensIsCeiling] = true;
    if (const auto thinking = body.find("thinking")) {
      copy_member(*thinking, "budget_tokens", chat, "thinking_token_budget");
    }
    copy_member(body, "stop_sequences", chat, "stop");
    if (const auto choice = body.find("tool_choice")) {
      chat["tool_choice"] = messages_tool_choice(*choice);
      chat["parallel_tool_calls"] = !choice->flag("disable_parallel_tool_use");
    }
    const std::optional<Field> config = body.find("output_config");
    const std::optional<Field> format =
        config && config->find("format") ? config->find("format") : body.find("output_format");
    if (format) {
      chat["response_format"] = {{"type", "json_schema"},
                                 {"json_schema", {{"schema", format->require("schema").json()}}}};
    }
    return chat;
  }

  // Arguments that were cut short, or are malformed, have no form here.
  static Json input_of(const std::string& arguments) {
    Json input = http::parse_reply(arguments);
    return input.is_null() ? Json::object() : std::move(input);
  }

  static Json block_json(const Block& block) {
    if (block.kind == Kind::kText) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::kReasoning) return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
    return {{"type", "tool_use"}, {"id", block.call_id}, {"name", block.name}, {"input", input_of(block.text)}};
  }

  Json ending() const {
    const Answer& state = answer();
    Json reason = state.stop_reason.is_string() ? "stop_sequence" : "end_turn";
    if (std::ranges::count(state.blocks, Kind::kCall, &Block::kind) > 0) reason = "tool_use";
    if (state.finish_reason == "length") reason = "max_tokens";
    if (state.finish_reason.empty()) reason = nullptr;
    return {{"stop_reason", reason}, {"stop_sequence", reason == "stop_sequence" ? state.stop_reason : Json()}};
  }

  Json usage() const {
    return {{"input_tokens", answer().prompt_tokens - answer().cached_tokens},
            {"cache_read_input_tokens", answer().cached_tokens},
            {"output_tokens", answer().output_tokens}};
  }

  Json reply() const override {
    Json message = {{"id", "msg_" + answer().id}, {"type", "message"},        {"role", "assistant"},
                    {"model", answer().model},    {"content", Json::array()}, {"usage", usage()}};
    for (const Block& block : answer().blocks) message["content"].push_back(block_json(block));
    message.update(ending());
    return message;
  }

  size_t index() const { return answer().blocks.size() - 1; }

  void on_start() override { emit("message_start", {{"message", reply()}}); }

  void on_block_start() override {
    emit("content_block_start", {{"index", index()}, {"content_block", block_json(answer().blocks.back())}});
  }

  void on_block_text(const std::string& text) override {
    const Kind kind = answer().blocks.back().kind;
    Json delta = {{"type", "text_delta"}, {"text", text}};
    if (kind == Kind::kReasoning) delta = {{"type", "thinking_delta"}, {"thinking", text}};
    if (kind == Kind::kCall) delta = {{"type", "input_json_delta"}, {"partial_json", text}};
    emit("content_block_delta", {{"index", index()}, {"delta", std::move(delta)}});
  }

  void on_block_end(bool /*is_last*/) override { emit("content_block_stop", {{"index", index()}}); }

  void on_end() override {
    emit("message_delta", {{"delta", ending()}, {"usage", usage()}});
    emit("message_stop", Json::object());
  }
};

}  // namespace

Json messages_prompt(const Field& body) {
  Json messages = Json::array();
  if (const auto system = body.find("system")) add_system_text(*system, messages);
  for (const Field& turn : body.require("messages").items(kMaxItems)) add_turn(turn, messages);
  const bool prefilled = !messages.empty() && messages.back()["role"] == "assistant";

  Json chat = {{"messages", std::move(messages)}, {"continue_final_message", prefilled}};
  for (const char* name : {"model", "mm_processor_kwargs"}) copy_member(body, name, chat);
  if (const auto tools = body.find("tools")) {
    for (const Field& tool : tools->items(kMaxItems)) chat["tools"].push_back(messages_tool(tool));
  }
  if (const auto kwargs = body.find("chat_template_kwargs")) chat["chat_template_kwargs"] = kwargs->object();
  if (const auto config = body.find("output_config")) copy_member(*config, "effort", chat, "reasoning_effort");
  if (const auto thinking = body.find("thinking")) {
    chat["chat_template_kwargs"]["enable_thinking"] = thinking->require("type").text() != "disabled";
  }
  return chat;
}

std::shared_ptr<Translator> messages_translator() { return std::make_shared<MessagesTranslator>(); }

}  // namespace estafet::translation
