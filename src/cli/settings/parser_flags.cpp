#include "cli/settings/parser_flags.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace estafet {
namespace {

// vLLM's names for the parsers of <think> blocks.
std::vector<std::string> reasoning_parser_names() { return {"qwen3", "deepseek_r1", "deepseek_v3", "kimi_k2", "none"}; }

ToolFormat tool_format_named(const std::string& name) {
  if (name == "hermes") return ToolFormat::kHermes;
  if (name.starts_with("qwen3")) return ToolFormat::kQwenXml;
  return name == "none" ? ToolFormat::kNone : ToolFormat::kLlama3;
}

// The reasoning parser that it names, or nothing.
std::string read_structured_outputs_config(const Json& config) {
  std::string parser;
  for (const auto& [key, value] : config.items()) {
    if (key == "reasoning_parser" && value.is_string() &&
        std::ranges::count(reasoning_parser_names(), value.get<std::string>()) > 0) {
      parser = value;
    } else if (value != false && !(key == "backend" && (value == "auto" || value == "xgrammar"))) {
      fail(ErrorKind::kUnsupported, "--structured-outputs-config: {} is not supported as {}", key, dump_json(value));
    }
  }
  return parser;
}

}  // namespace

FlagTable parser_flags() {
  using enum FlagKind;
  return {
      {"enable-auto-tool-choice", kSwitch, "", "Let the model choose whether to call a tool; on if a parser is known"},
      {.name = "tool-call-parser",
       .help = "How the model writes tool calls; by default, as its chat template does",
       .choices = {"hermes", "qwen3_coder", "qwen3_xml", "llama3_json", "none"}},
      {.name = "reasoning-parser",
       .help = "Splits <think> blocks from the answer; by default, if the chat template has them",
       .choices = reasoning_parser_names()},
      {"structured-outputs-config", kJson, "", "Takes backend (auto or xgrammar) and reasoning_parser"},
      {.name = "guided-decoding-backend", .help = "Grammars run on xgrammar", .choices = {"auto", "xgrammar"}},
  };
}

void read_parser_flags(const Flags& flags, ApiOptions& options) {
  if (flags.given("enable-auto-tool-choice")) options.auto_tool_choice = flags.on("enable-auto-tool-choice");
  if (flags.given("tool-call-parser")) options.tool_format = tool_format_named(flags.text("tool-call-parser"));
  std::string reasoning = read_structured_outputs_config(flags.json("structured-outputs-config"));
  if (flags.given("reasoning-parser")) reasoning = flags.text("reasoning-parser");
  if (!reasoning.empty()) options.reasoning_parser = reasoning != "none";
}

}  // namespace estafet
