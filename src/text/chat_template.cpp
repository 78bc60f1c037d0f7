#include "text/chat_template.h"

#include <cstring>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/chat/fitting.h"
#include "text/chat/sources.h"
#include "text/chat/traits.h"
#include "text/jinja/program.h"
#include "text/jinja/strings.h"
#include "text/tokenizer.h"
#include "text/tokenizer/unicode.h"

namespace estafet {
namespace {

// Marks where the last message ends. It is transformers' own, so a template treats it as it does there. Its last
// space shows whether the template trims the message.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

std::string replacement_source(const std::string& replacement, const ChatTemplateFiles& files) {
  if (const auto named = files.sources.find(replacement); named != files.sources.end()) return named->second;
  std::error_code ignored;
  if (std::filesystem::exists(replacement, ignored)) return read_text_file(replacement);
  if (replacement.find_first_of("{}\n") == std::string::npos) {
    fail(ErrorKind::kNotFound, "--chat-template: there is no file {}; give a file, or the Jinja text itself",
         replacement);
  }
  return replacement;
}

std::shared_ptr<const jinja::Program> parse_chat_template(std::string_view source, std::string_view origin) {
  try {
    return jinja::parse_program(source);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", origin, error.what());
  }
}

// As transformers does: null members are dropped, and reasoning goes by each name that templates know.
Json normalize_message(const Json& message) {
  if (!message.is_object()) fail_field("messages", "each message must be an object");
  const Json* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (const auto found = message.find(name); found != message.end() && !found->is_null()) reasoning = &*found;
  }
  Json normalized = Json::object();
  if (reasoning != nullptr && message.value("thinking", Json()).is_null()) normalized["thinking"] = *reasoning;
  auto& members = normalized.get_ref<Json::object_t&>();
  members.reserve(message.size() + 2);
  for (const auto& member : message.get_ref<const Json::object_t&>()) {
    if (!member.second.is_null()) members.push_back(member);
  }
  if (reasoning != nullptr) normalized["reasoning_content"] = *reasoning;
  return normalized;
}

std::string& final_text(Json& messages) {
  Json* text = !messages.empty() && messages.back().contains("content") ? &messages.back()["content"] : nullptr;
  if (text != nullptr && text->is_array()) {
    for (Json& part : *std::exchange(text, nullptr)) {
      if (part.contains("text")) text = &part["text"];
    }
  }
  if (text == nullptr || !text->is_string()) {
    fail_field("continue_final_message", "continue_final_message is set, but the last message has no text");
  }
  return text->get_ref<std::string&>();
}

void cut_at_continuation(MarkedText& marked, std::string_view message) {
  const std::string& prompt = marked.text;
  const size_t tag = prompt.rfind(jinja::strip_spaces(kContinuationTag, jinja::Side::kRight));
  message = jinja::strip_spaces(message, jinja::Side::kBoth);
  if (tag == std::string::npos || memmem(prompt.data(), prompt.size(), message.data(), message.size()) == nullptr) {
    fail_field("continue_final_message",
               "continue_final_message is set, but the chat template does not print the whole of the last message");
  }
  const bool trimmed = !std::string_view(prompt).substr(tag).starts_with(kContinuationTag);
  marked.shorten(tag);
  if (trimmed) marked.shorten(jinja::strip_spaces(prompt, jinja::Side::kRight).size());
}

bool has_tools(const ChatRenderOptions& options) { return options.tools != nullptr && !options.tools->is_null(); }

Json with_sorted_keys(const Json& value) {
  if (!value.is_structured()) return value;
  Json sorted = value.is_array() ? Json::array() : Json::object();
  if (value.is_array()) {
    for (const Json& item : value) sorted.push_back(with_sorted_keys(item));
    return sorted;
  }
  std::map<std::string_view, const Json*> by_name;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) by_name[name] = &member;
  auto& members = sorted.get_ref<Json::object_t&>();
  members.reserve(by_name.size());
  for (const auto& [name, member] : by_name) members.emplace_back(name, with_sorted_keys(*member));
  return sorted;
}

void add_strings(const Json& value, std::vector<std::string_view>& strings) {
  if (value.is_string()) strings.emplace_back(value.get_ref<const std::string&>());
  if (!value.is_structured()) return;
  for (const Json& member : value) add_strings(member, strings);
}

}  // namespace

ChatTemplate ChatTemplate::load(const std::filesystem::path& model_folder, const std::string& replacement) {
  return parse(read_chat_template_files(model_folder), replacement);
}

ChatTemplate ChatTemplate::parse(ChatTemplateFiles files, const std::string& replacement) {
  ChatTemplate result;
  result.special_tokens_ = std::move(files.special_tokens);
  result.sorts_tools_ = files.sorts_tools;
  if (!replacement.empty()) {
    Entry& entry = result.templates_[kDefaultTemplateName];
    entry.source = replacement_source(replacement, files);
    result.prepare(entry, "--chat-template");
    return result;
  }
  for (const auto& [name, source] : files.sources) {
    if (source.empty()) continue;
    Entry& entry = result.templates_[name];
    entry.source = source;
    try {
      result.prepare(entry, fmt::format("the model's {} chat template", name));
    } catch (const Error& error) {
      entry.problem = fmt::format("{}; start the server with another in --chat-template", error.what());
      log_warning("{}", entry.problem);
    }
  }
  return result;
}

std::string ChatTemplate::special_token(const std::string& name) const {
  const auto found = special_tokens_.find(name);
  return found == special_tokens_.end() ? "" : found->second;
}

std::string ChatTemplate::source(bool for_tools) const {
  const auto found = templates_.find(for_tools && templates_.contains("tool_use") ? "tool_use" : kDefaultTemplateName);
  return found == templates_.end() ? "" : found->second.source;
}

std::string ChatTemplate::known_text() const {
  std::string text;
  for (const auto& [name, entry] : templates_) {
    if (entry.parsed) text += entry.source + entry.plain_traits->printed + entry.tool_traits->printed;
  }
  return text;
}

void ChatTemplate::prepare(Entry& entry, std::string_view origin) const {
  entry.parsed = parse_chat_template(entry.source, origin);
  entry.plain_traits = try_out(entry, /*with_tools=*/false);
  entry.tool_traits = try_out(entry, /*with_tools=*/true);
}

std::shared_ptr<const TemplateTraits> ChatTemplate::try_out(const Entry& entry, bool with_tools,
                                                            ChatRenderOptions options) const {
  const auto render_trial = [&](const Json& messages, const Json* tools, bool add_generation_prompt) {
    options.tools = tools;
    options.add_generation_prompt = add_generation_prompt;
    return run(*entry.parsed, messages, options, {}).text;
  };
  return std::make_shared<const TemplateTraits>(find_template_traits(render_trial, entry.source, with_tools));
}

const ChatTemplate::Entry* ChatTemplate::select(const ChatRenderOptions& options) const {
  const bool uses_tools = has_tools(options) && templates_.contains("tool_use");
  const auto found = templates_.find(options.request_template.value_or(uses_tools ? "tool_use" : kDefaultTemplateName));
  if (found != templates_.end()) {
    if (!found->second.parsed) fail(ErrorKind::kInvalid, "{}", found->second.problem);
    return &found->second;
  }
  if (options.request_template) return nullptr;
  fail(ErrorKind::kInvalid,
       "the model has no {}chat template: start the server with --chat-template, or use /v1/completions",
       has_template() ? "default " : "");
}

MarkedText ChatTemplate::run(const jinja::Program& program, const Json& messages, const ChatRenderOptions& options,
                             std::vector<std::string_view> trusted) const {
  const Json none;
  const Json tokens = special_tokens_;
  const Json add_generation_prompt = options.add_generation_prompt;
  add_strings(tokens, trusted);
  if (options.default_kwargs != nullptr) add_strings(*options.default_kwargs, trusted);
  std::vector<jinja::Variable> variables{{"documents", &none}};
  for (const Json* group : {&tokens, options.default_kwargs, options.kwargs}) {
    if (group == nullptr || !group->is_object()) continue;
    for (const auto& [name, value] : group->get_ref<const Json::object_t&>()) variables.push_back({name, &value});
  }
  variables.push_back({"messages", &messages});
  const Json sorted_tools = sorts_tools_ && has_tools(options) ? with_sorted_keys(*options.tools) : Json();
  variables.push_back({"tools", sorts_tools_ || !has_tools(options) ? &sorted_tools : options.tools});
  variables.push_back({"add_generation_prompt", &add_generation_prompt});
  try {
    return jinja::render_program(program, variables, trusted);
  } catch (const Error& error) {
    fail(error.kind(), "the chat template failed at {}", error.what());
  }
}

MarkedText ChatTemplate::render_marked(const Json& messages, const ChatRenderOptions& options) const {
  Entry brought;
  const Entry* entry = select(options);
  if (entry == nullptr) {
    brought.source = *options.request_template;
    brought.parsed = parse_chat_template(brought.source, "the request's chat template");
    entry = &brought;
  }
  if (!messages.is_array()) fail_field("messages", "messages must be an array");
  std::shared_ptr<const TemplateTraits> traits = has_tools(options) ? entry->tool_traits : entry->plain_traits;
  // Some templates render nothing without the variables that come with a request.
  if (!messages.empty() && (!traits || traits->forms.empty())) traits = try_out(*entry, has_tools(options), options);

  Json chat = Json::array();
  for (const Json& message : messages) chat.push_back(normalize_message(message));
  if (traits) fit_chat(chat, options.tools, *traits);
  const auto run_chat = [&] { return run(*entry->parsed, chat, options, take_trusted_text(chat)); };
  if (!options.continue_final_message) return run_chat();

  if (options.add_generation_prompt) {
    fail_field("continue_final_message", "continue_final_message needs add_generation_prompt to be false");
  }
  std::string& text = final_text(chat);
  text += kContinuationTag;
  MarkedText prompt = run_chat();
  cut_at_continuation(prompt, std::string_view(text).substr(0, text.size() - kContinuationTag.size()));
  return prompt;
}

// Not all of them are marked as special: DeepSeek's <｜User｜> and Qwen's <tool_response> are not.
std::vector<bool> find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  const std::string known = chat_template.known_text();
  std::vector<bool> control(tokenizer.vocabulary_size());
  for (const auto& [token, content] : tokenizer.added_tokens()) {
    const std::string_view text = tokenizer::trim_end(tokenizer::trim_start(content));
    if (count_characters(text) < 2) continue;
    const bool has_bars = text.starts_with("<|") || text.ends_with("|>") || text.find("｜") != std::string_view::npos;
    const bool is_markup = text.find_first_of("<[") != std::string_view::npos;
    control[token] = tokenizer.is_special(token) || has_bars || (is_markup && known.find(text) != std::string::npos);
  }
  return control;
}

}  // namespace estafet
