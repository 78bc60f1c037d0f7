#include "api/request/answer_form.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/request/limits.h"
#include "base/error.h"
#include "base/json.h"
#include "grammar/answer.h"
#include "grammar/json_schema.h"

namespace estafet::api {
namespace {

using grammar::Rules;

// An expression for a whole answer, and the field that asked for it.
struct Form {
  std::string expression;
  std::string path;
};

template <typename Write>
Form write_form(const Field& field, const Write& write) {
  try {
    return {.expression = write(), .path = field.path()};
  } catch (const Error& error) {
    if (!error.field().empty()) throw;
    refuse_grammar(field.path(), error.what());
  }
}

std::string document_expression(Rules& rules, std::string_view kind, const Field& field) {
  if (kind == "json_object") return grammar::add_schema(rules, {{"type", "object"}});
  if (kind == "regex") return rules.add_pattern(field.nonempty_text(), /*in_json_string=*/false);
  if (kind == "grammar") return rules.add_grammar(field.nonempty_text());
  if (kind == "json") {
    return grammar::add_schema(rules, field.json().is_string() ? parse_json(field.text(), "its text") : field.json());
  }
  std::vector<std::string> choices;
  for (const Field& choice : field.items(kMaxGuidedChoices)) choices.push_back(grammar::literal(choice.text()));
  if (choices.empty()) field.refuse("must not be empty");
  return grammar::one_of(choices);
}

// Each field that constrains the answer, with its kind as structured_outputs names it.
std::vector<std::pair<std::string, Field>> find_documents(const Field& body) {
  std::vector<std::pair<std::string, Field>> found;
  if (const auto format = body.find("response_format")) {
    const Field type = format->require("type");
    if (type.text() == "json_schema") {
      found.emplace_back("json", format->require("json_schema").require("schema"));
    } else if (type.text() == "json_object") {
      found.emplace_back("json_object", *format);
    } else if (type.text() != "text") {
      type.expect("'text', 'json_object' or 'json_schema'");
    }
  }
  const std::optional<Field> outputs = body.find("structured_outputs");
  for (const char* kind : {"json", "regex", "choice", "grammar"}) {
    if (const auto field = body.find(fmt::format("guided_{}", kind))) found.emplace_back(kind, *field);
    if (const auto field = outputs ? outputs->find(kind) : std::nullopt) found.emplace_back(kind, *field);
  }
  if (!outputs) return found;
  if (outputs->flag("json_object")) found.emplace_back("json_object", *outputs);
  for (const char* name : {"structural_tag", "whitespace_pattern", "disable_any_whitespace"}) {
    if (const auto field = outputs->find(name); field && field->json() != false) field->refuse("is not supported");
  }
  if (found.empty() && outputs->has_members()) outputs->refuse("needs json, json_object, regex, choice or grammar");
  return found;
}

std::optional<Form> read_document(const Field& body, Rules& rules) {
  const std::vector<std::pair<std::string, Field>> found = find_documents(body);
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) found[1].second.refuse(fmt::format("cannot be given with {}", found[0].second.path()));
  const auto& [kind, field] = found.front();
  return write_form(field, [&] { return document_expression(rules, kind, field); });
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

// For a tool that is neither forced nor strict, whose schema must not get the request refused.
Json loose_schema(const Json& schema) {
  Json loose = Json::object();
  if (const auto properties = schema.find("properties"); properties != schema.end() && properties->is_object()) {
    for (const auto& [name, property] : properties->items()) loose["properties"][name] = true;
  }
  return loose;
}

std::vector<std::string> call_expressions(Rules& rules, const ToolChoice& choice, const CallFormat& format) {
  std::vector<std::string> calls;
  calls.reserve(choice.functions.size());
  for (const Field& function : choice.functions) {
    const std::optional<Field> parameters = function.find("parameters");
    Json schema = parameters ? parameters->object() : Json{{"additionalProperties", false}};
    if (!choice.forced && !function.flag("strict")) schema = loose_schema(schema);
    const auto write = [&] { return grammar::tool_call(rules, format, function.require("name").text(), schema); };
    calls.push_back(write_form(parameters.value_or(function), write).expression);
  }
  return calls;
}

std::optional<Form> read_calls_or_document(const Field& body, Rules& rules, const ToolChoice& choice,
                                           OutputSyntax& syntax) {
  std::optional<Form> document = read_document(body, rules);
  const bool strict = std::ranges::any_of(choice.functions, [](const Field& tool) { return tool.flag("strict"); });
  if (choice.functions.empty() || !(choice.forced || strict || document)) return document;
  if (!grammar::can_force(*syntax.calls)) syntax.calls = &call_format("hermes");
  const std::vector<std::string> calls = call_expressions(rules, choice, *syntax.calls);
  Form form = write_form(body.require("tools"), [&] {
    if (!choice.forced && !document) return grammar::text_or_calls(rules, *syntax.calls, calls, syntax.parallel_calls);
    const std::string forced = grammar::only_calls(rules, *syntax.calls, calls, syntax.parallel_calls);
    return choice.forced ? forced : fmt::format("({} | {})", forced, document->expression);
  });
  if (document && !choice.forced) form.path = document->path;
  return form;
}

void set_grammar(GenerationRequest& request, Rules& rules, const Form& form) {
  const ServedModel& model = *request.model;
  model.tokenizer_for(form.path);
  if (!model.grammars) refuse_grammar(form.path, "the model has no end token");
  // What a prefill leg samples is discarded.
  if (request.transfer.is_prefill()) return;
  try {
    const std::string answer = grammar::after_reasoning(rules, request.syntax, form.expression);
    request.grammar = {.ebnf = rules.finish(answer), .path = form.path};
  } catch (const Error& error) {
    refuse_grammar(form.path, error.what());
  }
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
  Rules rules;
  if (const std::optional<Form> form = read_document(body, rules)) set_grammar(request, rules, *form);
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

  Rules rules;
  if (const std::optional<Form> form = read_calls_or_document(body, rules, choice, syntax)) {
    // As in vLLM, a constrained answer starts at once unless the server was told to expect reasoning.
    const bool starts_freely = !choice.forced && find_documents(body).empty();
    if (syntax.reasoning == Reasoning::kPossible && model.options.reasoning_parser.empty() && !starts_freely) {
      syntax.reasoning = Reasoning::kOff;
    }
    syntax.forced = true;
    set_grammar(request, rules, *form);
  }
  read_thinking_budget(body, request);
}

void refuse_grammar(std::string_view path, std::string_view reason) {
  refuse(path, fmt::format("cannot be enforced: {}", reason));
}

}  // namespace estafet::api
