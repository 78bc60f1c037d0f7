#include "api/request/chat_prompt.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <utility>

#include "api/request/limits.h"
#include "base/error.h"
#include "base/json.h"

namespace estafet::api {
namespace {

// What a template expects of its messages.
struct MessageStyle {
  bool content_parts = false;
  bool knows_developer_role = false;
};

std::string_view read_content_part(const Field& part) {
  if (part.json().is_string()) return part.text();
  // vLLM also takes these without a type.
  for (const char* medium : {"image_url", "audio_url", "input_audio", "video_url", "image_embeds"}) {
    if (part.find(medium)) part.refuse(fmt::format("has {}, but only text parts are supported", medium));
  }
  const std::string& type = part.require("type").text();
  if (type == "text" || type == "input_text" || type == "output_text") return part.require("text").text();
  if (type == "refusal" || type == "thinking") return part.require(type).text();
  part.refuse(fmt::format("has the type {}, but only text parts are supported", quote(type)));
}

std::vector<std::string_view> read_content(const Field& message, std::string_view role) {
  const bool optional = role == "assistant" || role == "tool";
  const std::optional<Field> content = optional ? message.find("content") : message.require("content");
  if (!content) return {};
  if (content->json().is_string()) return {std::string_view(content->text())};
  if (!content->json().is_array()) content->expect("a string or a list of parts");
  std::vector<std::string_view> texts;
  for (const Field& part : content->items(kMaxContentParts)) texts.push_back(read_content_part(part));
  return texts;
}

std::string join_content(std::span<const std::string_view> texts) { return fmt::to_string(fmt::join(texts, "\n")); }

Json content_parts(std::span<const std::string_view> texts) {
  Json parts = Json::array();
  for (const std::string_view text : texts) parts.push_back({{"type", "text"}, {"text", text}});
  return parts;
}

// The wire carries arguments as JSON text, and templates expect the value.
Json read_tool_arguments(const std::optional<Field>& arguments) {
  if (!arguments || is_empty_text(arguments->json())) return Json::object();
  if (!arguments->json().is_string()) return arguments->object();
  try {
    return parse_json(arguments->text(), arguments->path());
  } catch (const Error& error) {
    throw Error(ErrorKind::kInvalid, error.what(), "messages");
  }
}

Json read_tool_calls(const Field& field) {
  Json calls = Json::array();
  for (const Field& item : field.items(kMaxTools)) {
    const Field function = item.require("function");
    function.require("name").text();
    calls.push_back(item.json());
    calls.back()["function"]["arguments"] = read_tool_arguments(function.find("arguments"));
  }
  return calls;
}

Json read_message(const Field& item, const MessageStyle& style) {
  std::string role = item.require("role").nonempty_text(kMaxNameBytes);
  if (role == "developer" && !style.knows_developer_role) role = "system";
  const std::vector<std::string_view> texts = read_content(item, role);

  Json message = {{"role", role}};
  message["content"] = style.content_parts ? content_parts(texts) : Json(join_content(texts));
  for (const char* name : {"name", "tool_call_id"}) {
    if (const auto field = item.find(name)) message[name] = field->text();
  }
  // Clients and templates each use either name.
  for (const char* name : {"reasoning_content", "reasoning"}) {
    if (const auto field = item.find(name)) {
      message["reasoning"] = field->text();
      message["reasoning_content"] = field->text();
    }
  }
  if (const auto field = item.find("tool_calls"); field && !field->list().empty()) {
    message["tool_calls"] = read_tool_calls(*field);
  }
  return message;
}

const Json* read_tools(const Field& body) {
  const std::optional<Field> tools = body.find("tools");
  if (!tools || tools->list().empty()) return nullptr;
  for (const Field& tool : tools->items(kMaxTools)) tool.require("function").require("name").nonempty_text();
  return &tools->json();
}

Json read_template_variables(const Field& body, const ApiOptions& options) {
  Json variables = Json::parse(options.default_chat_template_kwargs);
  if (const auto field = body.find("documents")) variables["documents"] = field->list();
  if (const auto field = body.find("reasoning_effort")) variables["reasoning_effort"] = field->text(kMaxNameBytes);
  if (const auto field = body.find("chat_template_kwargs")) variables.update(field->object());
  return variables;
}

std::optional<std::string_view> read_request_template(const Field& body, const ApiOptions& options) {
  std::optional<Field> field = body.find("chat_template");
  if (const auto kwargs = body.find("chat_template_kwargs"); kwargs && !field) field = kwargs->find("chat_template");
  if (!field) return std::nullopt;
  if (!options.trust_request_chat_template) {
    field->refuse("is accepted only by a server started with --trust-request-chat-template");
  }
  return field->text();
}

// Calls into the template, whose every failure is the request's.
template <typename Call>
auto blame_on_field(std::string_view field, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    refuse(field, fmt::format("could not be rendered: {}", error.what()));
  }
}

}  // namespace

ChatPrompt render_chat_prompt(const Field& body, const ServedModel& model) {
  const std::vector<Field> items = body.require("messages").items(kMaxMessages);
  if (items.empty()) refuse("messages", "must not be empty");
  model.tokenizer_for("messages");

  const Json variables = read_template_variables(body, model.options);
  ChatRenderOptions options{.tools = read_tools(body), .kwargs = &variables};
  options.request_template = read_request_template(body, model.options);
  options.continue_final_message = body.flag("continue_final_message");
  options.add_generation_prompt = body.flag("add_generation_prompt", !options.continue_final_message);
  if (options.continue_final_message && options.add_generation_prompt) {
    refuse("continue_final_message", "cannot be true together with add_generation_prompt");
  }

  const ChatTemplate& chat_template = model.chat_template;
  const std::string_view culprit = options.request_template ? "chat_template" : "messages";
  const std::string source = options.request_template ? std::string(*options.request_template)
                                                      : chat_template.source(/*for_tools=*/options.tools != nullptr);
  const MessageStyle style{
      .content_parts = blame_on_field(culprit, [&] { return chat_template.takes_content_parts(options); }),
      .knows_developer_role = source.find("developer") != std::string::npos};
  Json messages = Json::array();
  for (const Field& item : items) messages.push_back(read_message(item, style));

  ChatPrompt prompt{.text = blame_on_field(culprit, [&] { return chat_template.render(messages, options); })};
  const std::string& last_role = items.back().require("role").text();
  prompt.answer_role = options.add_generation_prompt ? "assistant" : last_role;
  if (last_role == prompt.answer_role) prompt.answer_start = join_content(read_content(items.back(), last_role));
  return prompt;
}

std::vector<TokenId> encode_chat_prompt(const Field& body, const ServedModel& model, std::string_view text) {
  const Tokenizer& tokenizer = model.tokenizer_for("messages");
  const bool add_special_tokens = body.flag("add_special_tokens");
  std::vector<TokenId> tokens = tokenizer.encode(text, add_special_tokens);
  const std::span<const TokenId> prefix = tokenizer.prefix_tokens();
  if (add_special_tokens && tokens.size() >= 2 * prefix.size() &&
      std::ranges::equal(prefix, std::span(tokens).subspan(prefix.size(), prefix.size()))) {
    tokens.erase(tokens.begin(), tokens.begin() + std::ssize(prefix));
  }
  return tokens;
}

}  // namespace estafet::api
