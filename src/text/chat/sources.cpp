#include "text/chat/sources.h"

#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "text/tokenizer/tokenizer_file.h"

namespace estafet {
namespace {

using NamedTexts = std::map<std::string, std::string>;

Json read_optional_object(const std::filesystem::path& path) {
  if (!is_present(path)) return Json::object();
  Json json = read_json_file(path, tokenizer::kConfigLimits);
  if (!json.is_object()) fail(ErrorKind::kInvalid, "{} must hold a JSON object", path.string());
  return json;
}

NamedTexts templates_in_config(const Json& config, const std::filesystem::path& path) {
  const Json field = config.value("chat_template", Json());
  if (field.is_string()) return {{kDefaultTemplateName, field.get<std::string>()}};
  NamedTexts sources;
  for (const auto& [key, entry] : field.items()) {
    if (field.is_object() && entry.is_string()) {
      sources[key] = entry.get<std::string>();
    } else if (entry.is_object() && entry.value("name", Json()).is_string() &&
               entry.value("template", Json()).is_string()) {
      sources[entry["name"].get<std::string>()] = entry["template"].get<std::string>();
    } else {
      fail(ErrorKind::kInvalid, "{}: chat_template must be a string, or a list of objects with a name and a template",
           path.string());
    }
  }
  return sources;
}

NamedTexts templates_in_jinja_files(const std::filesystem::path& folder) {
  NamedTexts sources;
  if (const auto path = folder / "chat_template.jinja"; is_present(path)) {
    sources[kDefaultTemplateName] = read_text_file(path);
  }
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(folder / "additional_chat_templates", ignored)) {
    if (file.path().extension() == ".jinja") sources[file.path().stem().string()] = read_text_file(file.path());
  }
  return sources;
}

// A null takes back what an earlier file said.
void add_special_tokens(NamedTexts& tokens, const Json& config) {
  for (const auto& [name, entry] : config.items()) {
    if (!name.ends_with("_token")) continue;
    const Json text = entry.is_object() ? entry.value("content", Json()) : entry;
    if (text.is_string()) tokens[name] = text.get<std::string>();
    if (text.is_null()) tokens.erase(name);
  }
}

// Needs `calls_tag`. A system message anywhere but first is refused, so that it gets merged into that one.
constexpr std::string_view kDeepSeekMacros = R"jinja(
{%- macro text_of(message) %}
  {{- message.content | default('') if message.content is undefined or message.content is string
      else message.content | map(attribute='text') | join('\n\n') }}
{%- endmacro %}

{%- macro write_calls(calls) %}
  {{- '<｜DSML｜' ~ calls_tag ~ '>\n' }}
  {%- for call in calls | map(attribute='function') %}
    {{- '<｜DSML｜invoke name="' ~ call.name ~ '">\n' }}
    {%- for name, value in call.arguments | items %}
      {{- '<｜DSML｜parameter name="' ~ name ~ '" string="' }}
      {{- 'true">' ~ value if value is string else 'false">' ~ value | tojson }}
      {{- '</｜DSML｜parameter>' ~ ('\n' if not loop.last) }}
    {%- endfor %}
    {{- '\n</｜DSML｜invoke>\n' }}
  {%- endfor %}
  {{- '</｜DSML｜' ~ calls_tag ~ '>' }}
{%- endmacro %}

{%- macro write_answer(message, with_reasoning) %}
  {{- message.reasoning_content | default('') ~ '</think>' if with_reasoning }}
  {{- text_of(message) }}
  {{- '\n\n' ~ write_calls(message.tool_calls) if message.tool_calls }}
  {{- '<｜end▁of▁sentence｜>' }}
{%- endmacro %}

{%- macro explain_tools() %}
  {{- '## Tools\n\nTo call tools, end your reply with one block of this form, with an invoke for each call:\n\n' }}
  {{- write_calls([{'function': {'name': '$TOOL_NAME', 'arguments': {'$TEXT_PARAMETER': '$TEXT', '$OTHER_PARAMETER': [1, 2]}}}]) }}
  {{- '\n\nWrite a string as it is, with string="true". Write any other value as JSON, with string="false". ' }}
  {{- 'Finish any reasoning before the block. These are the tools, with their schemas:\n\n' }}
  {%- for tool in tools %}{{ tool.function | tojson ~ '\n' }}{% endfor %}
{%- endmacro %}

{%- set last = namespace(question=-1, input=-1, calls=[]) %}
{%- for message in messages %}
  {%- if message.role not in ['user', 'assistant', 'tool'] and not (loop.first and message.role == 'system') %}
    {{- raise_exception('A message cannot have the role ' ~ message.role ~ ' here') }}
  {%- endif %}
  {%- if message.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}
  {%- if message.role in ['user', 'tool'] %}{% set last.input = loop.index0 %}{% endif %}
{%- endfor %}
{%- set system = text_of(messages[0]) if messages and messages[0].role == 'system' else '' %}
{{- '<｜begin▁of▁sentence｜>' }}
)jinja";

constexpr std::string_view kDeepSeekV32Settings = R"jinja(
{%- set calls_tag = 'function_calls' %}
{%- set thinks = thinking | default(false) or enable_thinking | default(false) %}
)jinja";

constexpr std::string_view kDeepSeekV32Turns = R"jinja(
{{- '\n\n' ~ explain_tools() if tools }}
{{- system }}
{%- for message in messages %}
  {%- set in_last_turn = thinks and loop.index0 >= last.question %}
  {%- set opening = '<think>' if in_last_turn else '</think>' %}
  {%- if message.role == 'user' %}
    {{- '<｜User｜>' ~ text_of(message) }}
    {{- '<｜Assistant｜>' ~ opening if add_generation_prompt or not loop.last }}
  {%- elif message.role == 'tool' %}
    {{- '\n\n<function_results>' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<result>' ~ text_of(message) ~ '</result>' }}
    {{- '\n</function_results>\n\n' ~ opening if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif message.role == 'assistant' %}
    {{- write_answer(message, in_last_turn) }}
    {{- '<｜Assistant｜>' ~ opening if add_generation_prompt and loop.last }}
  {%- endif %}
{%- endfor %}
)jinja";

constexpr std::string_view kDeepSeekV4Settings = R"jinja(
{%- set calls_tag = 'tool_calls' %}
{%- set thinks = (thinking is undefined and enable_thinking is undefined) or thinking or enable_thinking %}
{%- set thinks = thinks and reasoning_effort | default('') != 'none' %}
)jinja";

// Results have no ids, so they go in the order of their calls.
constexpr std::string_view kDeepSeekV4Turns = R"jinja(
{%- set keeps_reasoning = tools or not drop_thinking | default(true) %}
{%- if thinks and reasoning_effort | default('') in ['high', 'xhigh', 'max'] %}
  {{- 'Reasoning Effort: maximum. Work through the problem in full, and check each step before you answer.\n\n' }}
{%- endif %}
{{- system }}
{{- '\n\n' ~ explain_tools() if tools }}
{%- for message in messages %}
  {%- set reasons = thinks and (keeps_reasoning or loop.index0 >= last.input) %}
  {%- set previous_role = '' if loop.first else loop.previtem.role %}
  {%- set separator = '\n\n' if previous_role in ['user', 'tool'] else '<｜User｜>' %}
  {%- if message.role == 'assistant' %}
    {{- write_answer(message, reasons) }}
    {%- set last.calls = message.tool_calls | default([]) | map(attribute='id') | list %}
  {%- elif message.role == 'user' %}
    {{- separator ~ text_of(message) }}
  {%- elif message.role == 'tool' and previous_role != 'tool' %}
    {%- set run = namespace(results=[]) %}
    {%- for result in messages[loop.index0:] %}
      {%- if result.role != 'tool' %}{% break %}{% endif %}
      {%- set rank = last.calls.index(result.tool_call_id) if result.tool_call_id in last.calls else 0 %}
      {%- set run.results = run.results + [{'rank': rank, 'text': text_of(result)}] %}
    {%- endfor %}
    {%- for result in run.results | sort(attribute='rank') %}
      {{- (separator if loop.first else '\n\n') ~ '<tool_result>' ~ result.text ~ '</tool_result>' }}
    {%- endfor %}
  {%- endif %}
  {%- if (add_generation_prompt if loop.last else message.role != 'assistant' and loop.nextitem.role == 'assistant') %}
    {{- '<｜Assistant｜>' ~ ('<think>' if reasons else '</think>') }}
  {%- endif %}
{%- endfor %}
)jinja";

}  // namespace

ChatTemplateFiles read_chat_template_files(const std::filesystem::path& model_folder) {
  const auto config_path = model_folder / "tokenizer_config.json";
  const auto legacy_path = model_folder / "chat_template.json";
  const Json config = read_optional_object(config_path);
  const Json token_map = read_optional_object(model_folder / "special_tokens_map.json");

  ChatTemplateFiles files{.sources = templates_in_jinja_files(model_folder)};
  if (files.sources.empty()) files.sources = templates_in_config(read_optional_object(legacy_path), legacy_path);
  if (files.sources.empty()) files.sources = templates_in_config(config, config_path);

  // As in transformers, special_tokens_map.json has the last word only beside a config of the older format.
  const bool config_wins = config.contains("added_tokens_decoder");
  add_special_tokens(files.special_tokens, config_wins ? token_map : config);
  add_special_tokens(files.special_tokens, config_wins ? config : token_map);
  add_special_tokens(files.special_tokens, config.value("extra_special_tokens", Json()));
  files.sorts_tools = config.value("tokenizer_class", Json()) == "TikTokenTokenizer";
  return files;
}

std::string built_in_chat_template(std::string_view name) {
  if (name == "deepseek_v32") {
    return std::string(kDeepSeekV32Settings).append(kDeepSeekMacros).append(kDeepSeekV32Turns);
  }
  if (name == "deepseek_v4") return std::string(kDeepSeekV4Settings).append(kDeepSeekMacros).append(kDeepSeekV4Turns);
  return {};
}

}  // namespace estafet
