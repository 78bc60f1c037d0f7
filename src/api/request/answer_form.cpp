#include "api/request/answer_form.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/request/fields.h"
#include "base/error.h"
#include "base/json.h"
#include "grammar/answer.h"

namespace estafet::api {
namespace {

using grammar::AnswerForm;

// An object, or its text.
Json object_in(const Field& field) {
  if (!field.json().is_string()) return field.json();
  try {
    return parse_json(field.text(), "its text");
  } catch (const Error& error) {
    refuse_grammar(field.path(), error.what());
  }
}

AnswerForm::Document document_of(std::string_view kind, const Field& field) {
  using enum AnswerForm::Kind;
  if (kind == "json_object") return {kSchema, {{"type", "object"}}, field.path()};
  if (kind == "json") return {kSchema, object_in(field), field.path()};
  if (kind == "structural_tag") return {kStructuralTag, object_in(field), field.path()};
  if (kind != "choice") return {kind == "regex" ? kRegex : kEbnf, field.nonempty_text(), field.path()};
  for (const Field& choice : field.items(kMaxGuidedChoices)) choice.text();
  if (field.json().empty()) field.refuse("must not be empty");
  return {kChoice, field.json(), field.path()};
}

// Each field that constrains the answer, with its kind as structured_outputs names it.
std::vector<std::pair<std::string, Field>> find_documents(const Field& body) {
  std::vector<std::pair<std::string, Field>> found;
  if (const auto format = body.find("response_format")) {
    const Field type = format->require("type");
    if (type.text() == "json_schema") {
      found.emplace_back("json", format->require("json_schema").require("schema"));
    } else if (type.text() == "json_object" || type.text() == "structural_tag") {
      found.emplace_back(type.text(), *format);
    } else if (type.text() != "text") {
      type.expect("'text', 'json_object', 'json_schema' or 'structural_tag'");
    }
  }
  if (const auto tag = body.find("structural_tag"); tag && !tag->json().empty() && !is_empty_text(tag->json())) {
    found.emplace_back("structural_tag", *tag);
  }
  const std::optional<Field> outputs = body.find("structured_outputs");
  for (const char* kind : {"json", "regex", "choice", "grammar", "structural_tag"}) {
    if (const auto field = body.find(fmt::format("guided_{}", kind))) found.emplace_back(kind, *field);
    if (const auto field = outputs ? outputs->find(kind) : std::nullopt) found.emplace_back(kind, *field);
  }
  if (!outputs) return found;
  if (outputs->flag("json_object")) found.emplace_back("json_object", *outputs);
  if (found.empty() && outputs->has_members() && !outputs->find("whitespace_pattern") &&
      !outputs->find("disable_any_whitespace")) {
    outputs->refuse("needs json, json_object, regex, choice, grammar or structural_tag");
  }
  return found;
}

// The document, if there is one, and the spacing of JSON.
AnswerForm read_document(const Field& body, const ApiOptions& options) {
  AnswerForm form;
  const std::vector<std::pair<std::string, Field>> found = find_documents(body);
  if (found.size() > 1) found[1].second.refuse(fmt::format("cannot be given with {}", found[0].second.path()));
  if (!found.empty()) form.document = document_of(found[0].first, found[0].second);
  const std::optional<Field> outputs = body.find("structured_outputs");
  std::optional<Field> pattern = outputs ? outputs->find("whitespace_pattern") : std::nullopt;
  if (!pattern) pattern = body.find("guided_whitespace_pattern");
  form.spacing.fixed = !pattern && (options.fixed_json_spacing || (outputs && outputs->flag("disable_any_whitespace")));
  if (pattern) {
    form.spacing.pattern = pattern->text();
    form.spacing_path = pattern->path();
  }
  return form;
}

struct ToolChoice {
  std::vector<Field> functions;  // that may be called, and are parsed
  bool forced = false;
  bool named = false;
};

ToolChoice read_tool_choice(const Field& body, const ServedModel& model) {
  ToolChoice choice;
  const std::optional<Field> tools = body.find("tools");
  for (const Field& tool : tools ? tools->items(kMaxTools) : std::vector<Field>()) {
    choice.functions.push_back(tool.require("function"));
  }
  const std::optional<Field> field = body.find("tool_choice");
  if (field && field->json() == "none") return {};
  if (!field || field->json() == "auto") {
    if (model.parses_free_calls || choice.functions.empty()) return choice;
    if (!model.formats.unread_call.empty() && !model.options.auto_tool_choice) {
      tools->refuse(
          fmt::format("cannot be called freely: the chat template writes a call as {}, which no parser reads. "
                      "Start the server with --tool-call-parser, or set tool_choice to 'required' or 'none'",
                      quote(model.formats.unread_call)));
    }
    if (!field) return {};
    field->refuse("'auto' needs a server started with --enable-auto-tool-choice and --tool-call-parser");
  }
  choice.forced = true;
  choice.named = field->json().is_object();
  if (!choice.named && field->json() != "required") field->expect("'auto', 'none', 'required' or a function");
  if (choice.functions.empty()) field->refuse("asks for a call, but there are no tools");
  if (!choice.named) return choice;
  const Field name = field->require("function").require("name");
  std::erase_if(choice.functions,
                [&](const Field& function) { return function.require("name").text() != name.text(); });
  if (choice.functions.empty()) name.expect("the name of one of the tools");
  return choice;
}

std::shared_ptr<const Json> parameter_schemas(const ToolChoice& choice) {
  Json schemas = Json::object();
  for (const Field& function : choice.functions) {
    schemas[function.require("name").text()] = function.json().value("parameters", Json());
  }
  return std::make_shared<const Json>(std::move(schemas));
}

// Calls need a grammar if one is forced or strict, or if they are the alternative to a document.
void add_tools(AnswerForm& form, const ToolChoice& choice) {
  const bool strict = std::ranges::any_of(choice.functions, [](const Field& tool) { return tool.flag("strict"); });
  if (!choice.forced && !strict && !form.document) return;
  form.only_calls = choice.forced;
  if (choice.forced) form.document.reset();
  for (const Field& function : choice.functions) {
    const std::optional<Field> parameters = function.find("parameters");
    form.tools.push_back({.name = function.require("name").text(),
                          .parameters = parameters ? parameters->object() : Json{{"additionalProperties", false}},
                          .strict = function.flag("strict"),
                          .path = parameters.value_or(function).path()});
  }
}

void set_grammar(GenerationRequest& request, AnswerForm form) {
  const ServedModel& model = *request.model;
  model.tokenizer_for(form.path());
  if (!model.grammars) refuse_grammar(form.path(), "the model has no end token");
  form.cache_salt = request.cache_salt;
  // What a prefill leg samples is discarded.
  if (!request.transfer.is_prefill()) request.grammar = std::make_shared<const AnswerForm>(std::move(form));
}

void read_thinking_budget(const Field& body, GenerationRequest& request) {
  const std::optional<Field> field = body.find("thinking_token_budget");
  const int tokens = field ? field->integer(-1) : -1;
  const ServedModel& model = *request.model;
  const OutputSyntax& syntax = request.syntax;
  if (tokens < 0 || syntax.reasoning == Reasoning::kOff || request.transfer.is_prefill()) return;
  const ReasoningFormat& format = *syntax.reasoning_format;
  request.thinking_budget = {.tokens = tokens,
                             .ending = model.tokenizer->encode(format.end, /*add_special_tokens=*/false),
                             .vocabulary_size = model.options.vocabulary_size};
}

}  // namespace

void read_completion_form(const Field& body, GenerationRequest& request) {
  AnswerForm form = read_document(body, request.model->options);
  if (form.document) set_grammar(request, std::move(form));
}

void read_chat_form(const Field& body, std::string_view prompt, GenerationRequest& request) {
  const ServedModel& model = *request.model;
  OutputSyntax& syntax = request.syntax;
  const ToolChoice choice = read_tool_choice(body, model);
  request.reply.named_tool = choice.named;
  request.reply.reasoning = body.flag("include_reasoning", true);
  syntax.parallel_calls = body.flag("parallel_tool_calls", true) && !choice.named;
  syntax.reasoning_format = model.formats.reasoning;
  if (syntax.reasoning_format != nullptr) syntax.reasoning = reasoning_after(*syntax.reasoning_format, prompt);
  if (!choice.functions.empty()) {
    syntax.calls = model.formats.calls;
    syntax.schemas = parameter_schemas(choice);
  }

  AnswerForm form = read_document(body, model.options);
  add_tools(form, choice);
  if (form.document || !form.tools.empty()) {
    // As in vLLM, a constrained answer starts at once unless the server was told to expect reasoning, or the model
    // reasons in messages of their own.
    if (syntax.reasoning == Reasoning::kPossible && model.options.reasoning_parser.empty() &&
        syntax.reasoning_format->answer_start.empty() && (form.document || form.only_calls)) {
      syntax.reasoning = Reasoning::kOff;
      syntax.reasoning_format = nullptr;
    }
    syntax.forced = true;
    form.calls = syntax.calls;
    form.parallel_calls = syntax.parallel_calls;
    form.reasoning_format = syntax.reasoning_format;
    form.reasoning = syntax.reasoning;
    set_grammar(request, std::move(form));
  }
  read_thinking_budget(body, request);
}

void refuse_grammar(std::string_view path, std::string_view reason) {
  refuse(path, fmt::format("cannot be enforced: {}", reason));
}

}  // namespace estafet::api
