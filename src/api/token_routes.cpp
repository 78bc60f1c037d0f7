#include "api/token_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "api/reply/written_list.h"
#include "api/request/chat_prompt.h"
#include "api/request/limits.h"
#include "base/json.h"
#include "translation/translator.h"

namespace estafet::api {
namespace {

std::vector<TokenId> encode_prompt_or_messages(const Field& body, const ServedModel& model) {
  if (const auto prompt = body.find("prompt")) {
    return model.tokenizer_for("prompt").encode(prompt->text(kMaxLooseTextBytes),
                                                body.flag("add_special_tokens", true));
  }
  if (!body.find("messages")) refuse("prompt", "or messages is required");
  const ChatImages images =
      read_chat_images(body, model, /*cache_salt=*/std::nullopt, /*may_be_long=*/true, /*abandoned=*/false);
  const MarkedText prompt = render_chat_prompt(body, model, images).marked;
  if (prompt.text.size() > kMaxLooseTextBytes) {
    refuse("messages", fmt::format("has {} bytes of text; the limit is {}", prompt.text.size(), kMaxLooseTextBytes));
  }
  std::vector<TokenId> tokens = *encode_chat_prompt(body, model, prompt, http::kAnySize);
  expand_image_tokens(tokens, images, model);
  return tokens;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Json tokenize(const Field& body, const ServedModel& model) {
  model.check_name(body);
  const bool with_spellings = body.flag("return_token_strs");
  const std::vector<TokenId> tokens = encode_prompt_or_messages(body, model);
  WrittenList spellings;
  if (with_spellings) {
    for (const TokenId token : tokens) spellings.push_back(model.tokenizer->token_spelling(token));
  }
  return {{"count", tokens.size()},
          {"max_model_len", model.options.max_model_len},
          {"tokens", tokens},
          {"token_strs", with_spellings ? spellings.take() : Json()}};
}

Json count_message_tokens(const Field& body, const ServedModel& model) {
  model.check_name(body);
  const Json chat = translation::messages_prompt(body);
  return {{"input_tokens", encode_prompt_or_messages(Field(chat), model).size()}};
}

Json detokenize(const Field& body, const ServedModel& model) {
  model.check_name(body);
  const Tokenizer& tokenizer = model.tokenizer_for("tokens");
  const int vocabulary_size = std::max(model.options.vocabulary_size, tokenizer.vocabulary_size());
  const std::vector<TokenId> tokens = body.require("tokens").tokens(vocabulary_size, kMaxDetokenizeTokens);
  return {{"prompt", tokenizer.decode(tokens, /*skip_special=*/false)}};
}

Json tokenizer_info(const ServedModel& model) {
  model.tokenizer_for("/tokenizer_info");
  Json info = {{"tokenizer_class", "PreTrainedTokenizerFast"}, {"model_max_length", model.options.max_model_len}};
  for (const char* name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    info[name] = text_or_null(model.chat_template.special_token(name));
  }
  info["chat_template"] = text_or_null(model.chat_template.source());
  return info;
}

}  // namespace estafet::api
