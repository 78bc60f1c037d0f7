#include "api/request/chat_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "api/request/fields.h"
#include "base/error.h"
#include "base/json.h"
#include "text/chat/content.h"

namespace estafet::api {
namespace {

std::string_view read_text_part(const Field& part, const ApiOptions& options) {
  if (part.json().is_string()) return part.text();
  const char* supported = options.images ? "only text and images are supported" : "only text parts are supported";
  // vLLM also takes these without a type.
  for (const char* medium : {"audio_url", "input_audio", "video_url", "image_embeds"}) {
    if (part.find(medium)) part.refuse(fmt::format("has {}, but {}", medium, supported));
  }
  const std::string& type = part.require("type").text();
  if (type == "text" || type == "input_text" || type == "output_text") return part.require("text").text();
  if (type == "refusal" || type == "thinking") return part.require(type).text();
  part.refuse(fmt::format("has the type {}, but {}", quote(type), supported));
}

// An image has its markup as its text, so it keeps its place where parts are joined for a template that wants a string.
Json read_content_part(const Field& part, const ApiOptions& options) {
  if (!is_image_part(part.json())) return {{"type", "text"}, {"text", read_text_part(part, options)}};
  if (!options.images) {
    part.refuse(fmt::format("is an image, but only text parts are supported: {}", options.why_no_images));
  }
  return {{"type", "image"}, {"text", fenced(options.images->processor().markup())}};
}

// A string, or a list of parts.
Json read_content(const Field& message, std::string_view role, const ApiOptions& options) {
  const bool optional = role == "assistant" || role == "tool" || message.json().contains("content");
  const std::optional<Field> content = optional ? message.find("content") : message.require("content");
  if (!content) return "";
  if (content->json().is_string()) return content->json();
  if (!content->json().is_array()) content->expect("a string or a list of parts");
  Json parts = Json::array();
  for (const Field& part : content->items(kMaxContentParts)) parts.push_back(read_content_part(part, options));
  return parts.empty() ? Json("") : parts;
}

// The wire carries arguments as JSON text, and templates expect an object. A call that was cut off or malformed has
// none, and refusing it would refuse every later turn of its conversation.
Json read_tool_arguments(const std::optional<Field>& arguments) {
  if (!arguments) return Json::object();
  if (!arguments->json().is_string()) return arguments->object();
  try {
    Json value = parse_json(arguments->text(), arguments->path());
    return value.is_object() ? std::move(value) : Json::object();
  } catch (const Error&) {
    return Json::object();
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

Json read_message(const Field& item, const ApiOptions& options) {
  const std::string& role = item.require("role").nonempty_text(kMaxNameBytes);
  for (const char* name : {"function_call", "audio", "tools"}) {
    if (const auto field = item.find(name); field && !field->json().empty()) field->refuse("is not supported");
  }
  Json message = {{"role", role}};
  message["content"] = read_content(item, role, options);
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

Json read_template_variables(const Field& body) {
  Json variables = Json::object();
  if (const auto field = body.find("reasoning_effort")) {
    variables["reasoning_effort"] = field->text(kMaxNameBytes);
    variables["enable_thinking"] = field->text() != "none";
  }
  if (const auto field = body.find("documents")) variables["documents"] = field->list();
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

MarkedText render_request(const ChatTemplate& chat_template, const Json& messages, ChatRenderOptions options) {
  try {
    return chat_template.render_marked(messages, options);
  } catch (const Error& error) {
    // Some templates refuse an effort that they do not list. For "none", enable_thinking alone does the job.
    if (error.kind() == ErrorKind::kInvalid && text_member(*options.kwargs, "reasoning_effort") == "none") {
      Json variables = *options.kwargs;
      variables.erase("reasoning_effort");
      options.kwargs = &variables;
      return render_request(chat_template, messages, options);
    }
    refuse(options.request_template ? "chat_template" : "messages",
           fmt::format("could not be rendered: {}", error.what()));
  }
}

// Some templates know no images, or skip those of some roles. They are tried again with the markup as text parts.
MarkedText render_with_images(const ServedModel& model, Json messages, const ChatRenderOptions& options,
                              const ChatImages& images) {
  MarkedText prompt = render_request(model.chat_template, messages, options);
  if (fill_image_slots(prompt, images, model)) return prompt;
  for (Json& message : messages) {
    if (!message["content"].is_array()) continue;
    for (Json& part : message["content"]) part["type"] = "text";
  }
  prompt = render_request(model.chat_template, messages, options);
  if (fill_image_slots(prompt, images, model)) return prompt;
  refuse("messages",
         fmt::format("has {} images, but the chat template does not print each of them once", images.size()));
}

}  // namespace

ChatPrompt render_chat_prompt(const Field& body, const ServedModel& model, const ChatImages& images) {
  const std::vector<Field> items = body.require("messages").items(kMaxMessages);
  if (items.empty()) refuse("messages", "must not be empty");
  model.tokenizer_for("messages");

  const Json defaults = Json::parse(model.options.default_chat_template_kwargs);
  const Json variables = read_template_variables(body);
  ChatRenderOptions options{.tools = read_tools(body), .kwargs = &variables, .default_kwargs = &defaults};
  if (const auto choice = body.find("tool_choice"); choice && choice->json() == "none") {
    if (model.options.hide_tools_if_unused) options.tools = nullptr;
  }
  options.request_template = read_request_template(body, model.options);
  options.continue_final_message = body.flag("continue_final_message");
  options.add_generation_prompt = body.flag("add_generation_prompt", !options.continue_final_message);
  if (options.continue_final_message && options.add_generation_prompt) {
    refuse("continue_final_message", "cannot be true together with add_generation_prompt");
  }

  Json messages = Json::array();
  for (const Field& item : items) messages.push_back(read_message(item, model.options));
  if (images.empty() && has_images_to_read(body.json(), model)) refuse("messages", "has an image where none is taken");

  ChatPrompt prompt{.marked = images.empty() ? render_request(model.chat_template, messages, options)
                                             : render_with_images(model, messages, options, images)};
  const std::string_view last_role = role_of(messages.back());
  prompt.answer_role = options.add_generation_prompt ? "assistant" : last_role;
  if (last_role == prompt.answer_role) prompt.answer_start = content_text(messages.back());
  std::erase(prompt.answer_start, kOwnTextFence);
  return prompt;
}

std::optional<std::vector<TokenId>> encode_chat_prompt(const Field& body, const ServedModel& model,
                                                       const MarkedText& prompt, size_t max_tokens) {
  const Tokenizer& tokenizer = model.tokenizer_for("messages");
  std::optional<std::vector<TokenId>> tokens = tokenizer.encode_within(
      prompt.text, {.control_tokens = model.options.trust_request_control_tokens ? nullptr : &model.control_tokens,
                    .trusted = prompt.trusted,
                    .max_tokens = max_tokens});
  if (!tokens || !body.flag("add_special_tokens")) return tokens;
  const std::span<const TokenId> prefix = tokenizer.prefix_tokens();
  if (tokens->size() < prefix.size() || !std::ranges::equal(prefix, std::span(*tokens).first(prefix.size()))) {
    tokens->insert(tokens->begin(), prefix.begin(), prefix.end());
  }
  tokens->insert(tokens->end(), tokenizer.suffix_tokens().begin(), tokenizer.suffix_tokens().end());
  return tokens;
}

}  // namespace estafet::api
