#include "text/chat/tools_as_text.h"

#include <utility>

#include "base/json.h"
#include "text/chat/content.h"

namespace estafet {
namespace {

const Json& function_in(const Json& tool_or_call) {
  const auto function = tool_or_call.find("function");
  return function != tool_or_call.end() && function->is_object() ? *function : tool_or_call;
}

std::string hermes_call_text(const Json& function) {
  const auto arguments = function.find("arguments");
  const Json call = {{"name", text_member(function, "name")},
                     {"arguments", arguments != function.end() ? *arguments : Json::object()}};
  return fenced("<tool_call>\n") + spaced_json(call) + fenced("\n</tool_call>");
}

void append_line(std::string& text, std::string_view line) {
  if (!text.empty()) text += '\n';
  text += line;
}

}  // namespace

std::string spaced_json(const Json& value) {
  std::string text;
  bool in_string = false;
  bool escaped = false;
  for (const char byte : dump_json(value)) {
    text += byte;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    if (byte == '"' && !escaped) in_string = !in_string;
    escaped = byte == '\\' && !escaped;
  }
  return text;
}

std::string list_tools(const Json& tools) {
  std::string text = "You have access to the following tools:\n<tools>";
  for (const Json& tool : tools) append_line(text, spaced_json(function_in(tool)));
  return text + "\n</tools>";
}

std::string explain_calls(std::string_view example_call) {
  if (!example_call.empty()) return "To call a tool, answer in exactly this form:\n" + fenced(example_call);
  return fenced(
      "To call a tool, answer in exactly this form, once for each call:\n"
      "<tool_call>\n{\"name\": \"function_name\", \"arguments\": {\"parameter_name\": \"the value\"}}\n</tool_call>\n"
      "Each result comes back between <tool_response> and </tool_response>.");
}

void write_calls_as_text(Json& messages) {
  Json rewritten = Json::array();
  bool after_result = false;
  // Without a word on what comes next, a small model repeats its call for ever.
  const auto end_results = [&] {
    append_line(rewritten.back()["content"].get_ref<std::string&>(),
                "Use this result to give the final response, or make the next call if more is needed.");
  };
  for (Json& message : messages) {
    const bool is_result = role_of(message) == "tool";
    if (after_result && !is_result) end_results();
    if (is_result) {
      if (!after_result) rewritten.push_back({{"role", "user"}, {"content", ""}});
      append_line(rewritten.back()["content"].get_ref<std::string&>(),
                  fenced("<tool_response>\n") + content_text(message) + fenced("\n</tool_response>"));
    } else {
      if (message.contains("tool_calls")) {
        std::string text = content_text(message);
        for (const Json& call : message["tool_calls"]) append_line(text, hermes_call_text(function_in(call)));
        message.erase("tool_calls");
        message["content"] = std::move(text);
      }
      rewritten.push_back(std::move(message));
    }
    after_result = is_result;
  }
  if (after_result) end_results();
  messages = std::move(rewritten);
}

}  // namespace estafet
