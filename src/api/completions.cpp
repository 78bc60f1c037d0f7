#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "api/dialect.h"
#include "api/reply/format.h"
#include "api/reply/logprobs.h"
#include "api/request/answer_form.h"
#include "api/request/common_fields.h"
#include "api/request/fields.h"
#include "api/request/prompt_builder.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/detokenizer.h"

namespace estafet::api {
namespace {

constexpr int kDefaultCompletionTokens = 16;

bool is_prompt_batch(const Json& prompt) {
  return prompt.is_array() && !prompt.empty() && (prompt.front().is_string() || prompt.front().is_array());
}

// Echoes the prompt's tokens as text. The first `unwritten` of them are the tokenizer's additions.
void echo_tokens(Prompt& prompt, const std::optional<Tokenizer>& tokenizer, size_t unwritten) {
  prompt.echo_offsets.resize(prompt.tokens.size());
  if (!tokenizer) return;
  Detokenizer detokenizer(*tokenizer, {}, /*skip_special=*/false);
  int characters = 0;
  for (size_t position = unwritten; position < prompt.tokens.size(); ++position) {
    const std::string piece = detokenizer.push(prompt.tokens[position]);
    prompt.echo_offsets[position] = characters;
    prompt.echo += piece;
    characters += static_cast<int>(count_characters(piece));
  }
}

// Echoes the client's own text, which a normaliser may have changed on its way to tokens.
void echo_text(Prompt& prompt, const Tokenizer& tokenizer, const std::string& text, bool has_special_tokens) {
  echo_tokens(prompt, tokenizer, has_special_tokens ? tokenizer.prefix_tokens().size() : 0);
  prompt.echo = text;
  const auto characters = static_cast<int>(count_characters(text));
  for (int& offset : prompt.echo_offsets) offset = std::min(offset, characters);
}

Prompt read_completion_prompt(const Field& field, const PromptBuilder& builder, const GenerationRequest& request,
                              bool add_special_tokens) {
  const ServedModel& model = *request.model;
  if (field.json().is_array()) {
    Prompt prompt = builder.build(field.tokens(model.options.vocabulary_size), field.path());
    if (request.reply.echo) echo_tokens(prompt, model.tokenizer, 0);
    return prompt;
  }
  if (!field.json().is_string()) field.expect("a string, a list of token ids, or a list of either");
  const Tokenizer& tokenizer = model.tokenizer_for(field.path());
  const auto encode = [&](size_t max_tokens) {
    return tokenizer.encode_within(field.text(), {.add_special_tokens = add_special_tokens, .max_tokens = max_tokens});
  };
  std::vector<TokenId> tokens = builder.tokenize(field.text().size(), encode, field.path());
  const size_t untruncated = tokens.size();
  Prompt prompt = builder.build(std::move(tokens), field.path(), add_special_tokens);
  if (!request.reply.echo) return prompt;
  if (prompt.tokens.size() == untruncated) {
    echo_text(prompt, tokenizer, field.text(), add_special_tokens);
  } else {
    echo_tokens(prompt, tokenizer, 0);
  }
  return prompt;
}

Json completion_choice(const GenerationRequest& request, const ChoiceDelta& delta) {
  const std::string text = delta.opens ? request.prompt_of(delta.index).echo + delta.text : delta.text;
  Json choice = {{"index", delta.index}, {"text", text}, {"logprobs", nullptr}};
  add_choice_ending(choice, request, delta);
  if (delta.opens) add_prompt_details(choice, request, delta);
  choice["logprobs"] = completion_logprobs(request, delta);
  return choice;
}

class CompletionsDialect final : public Dialect {
 public:
  Names names() const override {
    return {.id_prefix = "cmpl-", .object = "text_completion", .chunk_object = "text_completion"};
  }

  int count_prompts(const Field& body) const override {
    const std::optional<Field> prompt = body.find("prompt");
    return prompt && is_prompt_batch(prompt->json()) ? std::min(count_of(prompt->json()), kMaxChoices) : 1;
  }

  void read(const Field& body, GenerationRequest& request) const override {
    request.sampling.logprobs = read_logprob_count(body, "logprobs", request.model->options);
    if (request.reply.echo) {
      request.prompt_scores = std::max(request.prompt_scores, request.sampling.logprobs);
      if (!request.reply.prompt_logprobs) request.reply.prompt_logprobs = request.sampling.logprobs;
    }

    read_completion_form(body, request);
    const Field field = body.require("prompt");
    const std::vector<Field> items = is_prompt_batch(field.json()) ? field.items(kMaxChoices) : std::vector{field};
    if (count_of(items) * request.choices_per_prompt > kMaxChoices) {
      refuse("n", fmt::format("times the number of prompts must be at most {}", kMaxChoices));
    }
    const PromptBuilder builder(body, request,
                                {.fallback = kDefaultCompletionTokens, .may_be_zero = request.reply.echo});
    const bool add_special_tokens = body.flag("add_special_tokens", true);
    for (const Field& item : items) {
      request.prompts.push_back(read_completion_prompt(item, builder, request, add_special_tokens));
    }
  }

  Json whole(const GenerationRequest& request, std::span<const ChoiceDelta> choices) const override {
    Json members;
    for (const ChoiceDelta& choice : choices) members["choices"].push_back(completion_choice(request, choice));
    return members;
  }

  std::vector<Json> chunks(const GenerationRequest& request, const ChoiceDelta& delta) const override {
    std::vector<Json> parts;
    parts.push_back(whole(request, {&delta, 1}));
    return parts;
  }
};

}  // namespace

const Dialect& completions_dialect() {
  static const CompletionsDialect dialect;
  return dialect;
}

}  // namespace estafet::api
