#include "cli/settings/parser_flags.h"

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/output/formats.h"

namespace estafet {
namespace {

template <typename Format>
std::vector<std::string> parser_names(std::span<const Format> formats) {
  std::set<std::string> names{"none"};
  for (const Format& format : formats) {
    for (const std::string_view name : format.names) names.emplace(name);
  }
  return {names.begin(), names.end()};
}

void read_structured_outputs_config(const Json& config, ApiOptions& options) {
  for (const auto& [key, value] : config.items()) {
    if (key == "reasoning_parser" && value.is_string() &&
        std::ranges::count(parser_names(reasoning_formats()), value.get<std::string>()) > 0) {
      options.reasoning_parser = value;
    } else if (key == "disable_any_whitespace" && value.is_boolean()) {
      options.fixed_json_spacing = value;
    } else if (value != false && !(key == "backend" && (value == "auto" || value == "xgrammar"))) {
      fail(ErrorKind::kUnsupported, "--structured-outputs-config: {} is not supported as {}", key, dump_json(value));
    }
  }
}

}  // namespace

FlagTable parser_flags() {
  using enum FlagKind;
  return {
      {"enable-auto-tool-choice", kSwitch, "", "Let the model choose whether to call a tool; on if a parser is known"},
      {.name = "tool-call-parser",
       .help = "How the model writes tool calls; by default, as its chat template does",
       .choices = parser_names(call_formats())},
      {"exclude-tools-when-tool-choice-none", kSwitch, "", "Leave the tools out of the prompt if tool_choice is none"},
      {.name = "reasoning-parser",
       .help = "How the model marks its reasoning; by default, as its chat template does",
       .choices = parser_names(reasoning_formats())},
      {"structured-outputs-config", kJson, "",
       "Takes backend (auto or xgrammar), reasoning_parser and disable_any_whitespace"},
      {.name = "guided-decoding-backend",
       .help = "Only EBNF grammars run on xgrammar",
       .choices = {"auto", "xgrammar"}},
  };
}

void read_parser_flags(const Flags& flags, ApiOptions& options) {
  if (flags.given("enable-auto-tool-choice")) options.auto_tool_choice = flags.on("enable-auto-tool-choice");
  if (flags.given("tool-call-parser")) options.tool_call_parser = flags.text("tool-call-parser");
  options.hide_tools_if_unused = flags.on("exclude-tools-when-tool-choice-none");
  read_structured_outputs_config(flags.json("structured-outputs-config"), options);
  if (flags.given("reasoning-parser")) options.reasoning_parser = flags.text("reasoning-parser");
}

}  // namespace estafet
