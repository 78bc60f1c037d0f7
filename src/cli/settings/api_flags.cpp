#include "cli/settings/api_flags.h"

#include "base/endpoint.h"

namespace estafet {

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

}  // namespace estafet
