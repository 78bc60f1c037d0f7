#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/request/chat_images.h"
#include "api/request/transfer_params.h"
#include "api/served_model.h"
#include "base/types.h"
#include "grammar/thinking_budget.h"
#include "sampling/sampler.h"
#include "text/output/parser.h"

namespace estafet::api {

struct Prompt {
  std::vector<TokenId> tokens;
  int max_tokens = 0;
  std::vector<PromptImage> images;
  // With `echo`: the text that each choice starts with, and the character at which each token starts in it.
  std::string echo;
  std::vector<int> echo_offsets;
};

// What ends a choice, and how its tokens become text.
struct StopRules {
  std::vector<std::string> strings;
  std::vector<TokenId> requested_tokens;  // stop_token_ids
  std::vector<TokenId> tokens;            // those and, unless they are ignored, the model's end ids
  bool include_in_text = false;
  bool skip_special_tokens = true;
};

// What a reply shows.
struct ReplyOptions {
  bool stream = false;
  bool usage_chunk = false;
  bool continuous_usage = false;
  bool echo = false;
  bool token_ids = false;
  bool output_token_ids = false;  // with or without the prompt's
  bool tokens_as_ids = false;
  std::optional<int> prompt_logprobs;
  std::optional<std::string> prompt_text;
  std::string role;  // of a chat's answer
  bool reasoning = true;
  bool named_tool = false;  // tool_choice named it, so its call finishes with "stop"
};

// A validated request to generate, from whichever route. Choice c of prompt p has the index p * choices_per_prompt + c.
struct GenerationRequest {
  std::shared_ptr<const ServedModel> model;
  std::shared_ptr<const Adapter> adapter;  // null for the base model
  std::string id;
  int64_t created = 0;

  ChatImages images;  // they are read before the prompt
  std::vector<Prompt> prompts;
  int choices_per_prompt = 1;
  SamplingParams sampling;
  bool seeded = false;  // whether sampling.seed is the client's
  // Without a client's seed, each prompt's comes from this, so that a router can have the same samples drawn again.
  std::optional<uint64_t> spare_seed;
  // If the reply needs the prompts' scores: how many of the likeliest tokens at each position.
  std::optional<int> prompt_scores;
  StopRules stop;
  std::shared_ptr<const grammar::AnswerForm> grammar;  // or null
  OutputSyntax syntax;
  std::optional<grammar::ThinkingBudget> thinking_budget;
  int priority = 0;
  std::string cache_salt;
  std::optional<int> rank;
  ReplyOptions reply;
  TransferLeg transfer;
  // Empty, or by index: the tokens that the client already has from another instance, for each choice that has begun.
  std::vector<std::optional<std::vector<TokenId>>> resumed;

  const std::string& model_name() const { return adapter ? adapter->name : model->name(); }
  int choice_count() const { return count_of(prompts) * choices_per_prompt; }
  const Prompt& prompt_of(int index) const { return prompts[index / choices_per_prompt]; }
};

}  // namespace estafet::api
