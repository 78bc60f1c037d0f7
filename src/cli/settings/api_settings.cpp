#include "cli/settings/api_settings.h"

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/endpoint.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/flags/environment.h"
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

void read_parser_flags(const Flags& flags, ApiOptions& options) {
  if (flags.given("enable-auto-tool-choice")) options.auto_tool_choice = flags.on("enable-auto-tool-choice");
  if (flags.given("tool-call-parser")) options.tool_call_parser = flags.text("tool-call-parser");
  options.hide_tools_if_unused = flags.on("exclude-tools-when-tool-choice-none");
  read_structured_outputs_config(flags.json("structured-outputs-config"), options);
  if (flags.given("reasoning-parser")) options.reasoning_parser = flags.text("reasoning-parser");
}

}  // namespace

FlagTable api_flags() {
  using enum FlagKind;
  return {
      {"host", kText, "127.0.0.1", "The address to listen on; 0.0.0.0 is every interface"},
      {"port", kInteger, "8000", "The port to listen on; 0 picks a free one", 0, kHighestPort},
      {"shutdown-timeout", kNumber, "", "The most seconds that a drain may take (default: no limit)", 0, 1e6},
      {"seed", kInteger, "", "Fixes the seeds of requests that bring none", 0, kLargestExactInteger},
      {"max-logprobs", kInteger, "20", "The most logprobs a token that a request may ask for; -1 sets no limit", -1},
      {"generation-config", kText, "auto",
       "Where sampling defaults come from: auto (the model), vllm (nowhere), or a folder"},
      {"override-generation-config", kJson, "", "Sampling defaults that replace those of --generation-config"},
      {"chat-template", kText, "", "A Jinja file or text, in place of the model's template"},
      {"default-chat-template-kwargs", kJson, "", "Template variables, which a request may override"},
      {"trust-request-chat-template", kSwitch, "", "Let a request bring its own template"},
      {"trust-request-control-tokens", kSwitch, "", "Let the text of a chat spell control tokens, such as <|im_end|>"},
      {.name = "tokenizer-mode",
       .default_value = "auto",
       .help = "Takes a built-in chat template; auto does so for a model of that type without one of its own",
       .choices = {"auto", "hf", "slow", "deepseek_v32", "deepseek_v4"}},
      {"enable-prompt-tokens-details", kSwitch, "", "Report cached_tokens in usage"},
      {"enable-force-include-usage", kSwitch, "", "Put usage in every chunk of every stream"},
      {"return-tokens-as-token-ids", kSwitch, "",
       "Spell tokens in logprobs as token_id:N, unless a request says not to"},
      {"enable-tokenizer-info-endpoint", kSwitch, "", "Serve /tokenizer_info"},
  };
}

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

ApiOptions read_api_options(const Flags& flags) {
  ApiOptions api{.served_names = flags.list(flags.given("served-model-name") ? "served-model-name" : "model"),
                 .model_root = flags.text("model"),
                 .block_size = flags.integer("block-size"),
                 .max_logprobs = flags.integer("max-logprobs"),
                 .default_chat_template_kwargs = dump_json(flags.json("default-chat-template-kwargs")),
                 .trust_request_chat_template = flags.on("trust-request-chat-template"),
                 .trust_request_control_tokens = flags.on("trust-request-control-tokens"),
                 .prompt_tokens_details = flags.on("enable-prompt-tokens-details"),
                 .always_stream_usage = flags.on("enable-force-include-usage"),
                 .tokens_as_ids = flags.on("return-tokens-as-token-ids"),
                 .tokenizer_info_endpoint = flags.on("enable-tokenizer-info-endpoint"),
                 .dev_mode = environment_switch("VLLM_SERVER_DEV_MODE")};
  if (std::ranges::count(api.served_names, "") > 0) fail(ErrorKind::kInvalid, "--served-model-name must not be empty");
  if (flags.given("seed")) api.seed = flags.size("seed");
  read_parser_flags(flags, api);
  return api;
}

}  // namespace estafet
