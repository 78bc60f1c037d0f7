#include "text/chat/fitting.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/hash.h"
#include "base/json.h"
#include "text/chat/content.h"

namespace estafet {
namespace {

constexpr auto kUsualRoles = std::to_array<std::string_view>(
    {"system", "developer", "user", "assistant", "model", "tool", "function", "ipython", "observation"});
constexpr auto kThoughtMarks = std::to_array<std::string_view>({"<think>", "</think>"});

// Puts a blank line between the two, if both have text.
void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

const Json& function_in(const Json& tool_or_call) {
  const auto function = tool_or_call.find("function");
  return function != tool_or_call.end() && function->is_object() ? *function : tool_or_call;
}

// JSON with the spaces that templates' tojson puts in, which is what models have seen.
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

std::string list_tools(const Json& tools) {
  std::string text = "You have access to the following tools:\n<tools>";
  for (const Json& tool : tools) append_line(text, spaced_json(function_in(tool)));
  return text + "\n</tools>";
}

// For a template that has no place for calls. Moves them into the assistant's text, in Hermes's form, and makes each
// run of results a message of the user.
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

bool is_instruction(const Json& message) { return role_of(message) == "system" || role_of(message) == "developer"; }

void shorten_call_id(Json& object, const char* name) {
  const std::string_view id = text_member(object, name);
  if (!id.empty() && id.size() != kShortCallIdLength) object[name] = to_hex(sha256(id)).substr(0, kShortCallIdLength);
}

bool is_filled_list(const Json* value) { return value != nullptr && value->is_array() && !value->empty(); }

void fit_calls(Json& messages, const Json* tools, const TemplateTraits& traits) {
  if (!traits.shows_tools && !traits.shows_calls) {
    const auto has_calls = [](const Json& message) { return message.contains("tool_calls"); };
    if (is_filled_list(tools) || !traits.shows_results || std::any_of(messages.begin(), messages.end(), has_calls)) {
      write_calls_as_text(messages);
    }
    return;
  }
  const Json::json_pointer arguments("/function/arguments");
  for (Json& message : messages) {
    if (traits.needs_short_call_ids) shorten_call_id(message, "tool_call_id");
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      if (traits.needs_short_call_ids) shorten_call_id(call, "id");
      if (traits.needs_arguments_as_text && call.contains(arguments) && !call[arguments].is_string()) {
        call[arguments] = spaced_json(call[arguments]);
      }
    }
  }
}

bool takes_instructions_in_place(const Json& messages, const TemplateTraits& traits) {
  bool late = false;
  for (const Json& message : messages) {
    late = late || !is_instruction(message);
    if (!is_instruction(message) || &message == &messages.front()) continue;
    const TemplateTraits::Places& places = role_of(message) == "system" ? traits.system : traits.developer;
    if (!(late ? places.late : places.after_another)) return false;
  }
  return true;
}

// Removes them all, and returns their text.
std::string take_instructions(Json& messages) {
  std::string text;
  for (const Json& message : messages) {
    if (is_instruction(message)) append_paragraph(text, content_text(message));
  }
  std::erase_if(messages.get_ref<Json::array_t&>(), is_instruction);
  return text;
}

// Adds to the first message if it has this role, and else puts one in front.
void extend_opening(Json& messages, std::string_view role, std::string_view before, std::string_view after) {
  if (messages.empty() || role_of(messages.front()) != role) messages.insert(messages.begin(), Json{{"role", role}});
  std::string text(before);
  append_paragraph(text, content_text(messages.front()));
  append_paragraph(text, after);
  messages.front()["content"] = std::move(text);
}

void fit_instructions(Json& messages, const Json* tools, const TemplateTraits& traits) {
  for (Json& message : messages) {
    if (role_of(message) == "developer" && traits.developer.first != TrialOutcome::kShown) message["role"] = "system";
  }
  const bool describes = is_filled_list(tools) && !traits.shows_tools;
  std::string description;
  if (describes) description = list_tools(*tools) + "\n\n" + explain_calls(traits.example_call);

  if (traits.system.first == TrialOutcome::kFailed || (describes && traits.system.first == TrialOutcome::kDropped)) {
    std::string text = take_instructions(messages);
    append_paragraph(text, description);
    if (!text.empty()) extend_opening(messages, "user", text, "");
    return;
  }
  if (describes && (messages.empty() || role_of(messages.front()) != "system")) {
    messages.insert(messages.begin(), Json{{"role", "system"}});
  }
  if (!takes_instructions_in_place(messages, traits)) {
    extend_opening(messages, "system", take_instructions(messages), "");
  }
  if (describes) extend_opening(messages, "system", "", description);
}

void merge_repeated_users(Json& messages) {
  Json merged = Json::array();
  for (Json& message : messages) {
    if (merged.empty() || role_of(message) != "user" || role_of(merged.back()) != "user") {
      merged.push_back(std::move(message));
      continue;
    }
    Json& first = merged.back();
    if (!first["content"].is_string()) first["content"] = content_text(first);
    append_paragraph(first["content"].get_ref<std::string&>(), content_text(message));
  }
  messages = std::move(merged);
}

void fit_content(Json& message, const TemplateTraits& traits) {
  const auto content = message.find("content");
  if (content == message.end()) return;
  const TemplateTraits::ContentForms forms = traits.forms_of(role_of(message));
  if (content->is_array() && !forms.parts) *content = content_text(message);
  if (content->is_string() && !forms.text) *content = Json::array({{{"type", "text"}, {"text", *content}}});
}

std::vector<std::string*> texts_of(Json& message) {
  std::vector<std::string*> texts;
  const auto add = [&](Json& holder, const char* name) {
    if (!text_member(holder, name).empty()) texts.push_back(holder[name].get_ptr<std::string*>());
  };
  add(message, "content");
  if (const auto content = message.find("content"); content != message.end() && content->is_array()) {
    for (Json& part : *content) add(part, "text");
  }
  return texts;
}

void remove_fences(std::string& text, std::vector<std::string_view>& trusted) {
  size_t removed = 0;
  for (size_t open = 0; (open = text.find(kOwnTextFence, open)) != std::string::npos; removed += 2) {
    const size_t close = text.find(kOwnTextFence, open + 1);
    if (close == std::string::npos) break;
    // Where it will lie once the text has closed up.
    trusted.emplace_back(text.data() + open - removed, close - open - 1);
    open = close + 1;
  }
  std::erase(text, kOwnTextFence);
}

// Trusts only the first of each mark, as an answer has no more.
void add_thought_marks(std::string_view text, std::vector<std::string_view>& trusted) {
  for (const std::string_view mark : kThoughtMarks) {
    if (const size_t at = text.find(mark); at != std::string_view::npos) {
      trusted.push_back(text.substr(at, mark.size()));
    }
  }
}

}  // namespace

std::string explain_calls(std::string_view example_call) {
  if (!example_call.empty()) return "To call a tool, answer in exactly this form:\n" + fenced(example_call);
  return fenced(
      "To call a tool, answer in exactly this form, once for each call:\n"
      "<tool_call>\n{\"name\": \"function_name\", \"arguments\": {\"parameter_name\": \"the value\"}}\n</tool_call>\n"
      "Each result comes back between <tool_response> and </tool_response>.");
}

void fit_chat(Json& messages, const Json* tools, const TemplateTraits& traits) {
  fit_calls(messages, tools, traits);
  fit_instructions(messages, tools, traits);
  if (!traits.repeats_roles) merge_repeated_users(messages);
  for (Json& message : messages) fit_content(message, traits);
}

std::vector<std::string_view> take_trusted_text(Json& messages) {
  std::vector<std::string_view> trusted;
  for (Json& message : messages) {
    const std::string_view role = role_of(message);
    if (std::ranges::count(kUsualRoles, role) > 0) trusted.push_back(role);
    for (std::string* text : texts_of(message)) {
      remove_fences(*text, trusted);
      if (role == "assistant") add_thought_marks(*text, trusted);
    }
  }
  return trusted;
}

}  // namespace estafet
