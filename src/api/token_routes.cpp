#include "api/token_routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "api/dialect.h"
#include "api/reply/written_list.h"
#include "api/request/chat_prompt.h"
#include "api/request/common_fields.h"
#include "api/request/fields.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/strings.h"
#include "http/request_headers.h"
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

// Read as a request to generate is, so that its tokens are the same. Its kv_transfer_params are not acted on.
GenerationRequest read_for_rendering(const Dialect& dialect, const Field& body, const ServedModel& model) {
  if (body.flag("return_token_offsets")) refuse("return_token_offsets", "is not supported");
  // The caller keeps the model alive.
  GenerationRequest request{.model = std::shared_ptr<const ServedModel>(std::shared_ptr<void>(), &model)};
  request.adapter = model.find_adapter(body);
  if (model.options.pooling) model.refuse_route();
  const std::optional<Field> id = body.find("request_id");
  request.id = fmt::format("{}{}", dialect.names().id_prefix, id ? id->text(http::kMaxRequestIdBytes) : random_hex(32));
  read_settings(body, request);
  if (&dialect == &chat_dialect()) {
    request.images =
        read_chat_images(body, model, /*cache_salt=*/std::nullopt, /*may_be_long=*/true, /*abandoned=*/false);
  }
  dialect.read(body, request);
  finish_request(body, request);
  return request;
}

// 0.7, and not the 0.699999988 that the float holds.
double as_typed(float value) { return parse_exactly<double>(fmt::to_string(value)).value_or(value); }

// All that a request's prompts have in common.
Json render_settings(const Field& body, const GenerationRequest& request) {
  const SamplingParams& sampling = request.sampling;
  Json params = {{"n", request.choices_per_prompt},
                 {"temperature", as_typed(sampling.temperature)},
                 {"top_p", as_typed(sampling.top_p)},
                 {"top_k", sampling.top_k},
                 {"min_p", as_typed(sampling.min_p)},
                 {"repetition_penalty", as_typed(sampling.repetition_penalty)},
                 {"presence_penalty", as_typed(sampling.presence_penalty)},
                 {"frequency_penalty", as_typed(sampling.frequency_penalty)},
                 {"min_tokens", sampling.min_tokens},
                 {"stop", request.stop.strings},
                 {"stop_token_ids", request.stop.requested_tokens},
                 {"ignore_eos", body.flag("ignore_eos")},
                 {"include_stop_str_in_output", request.stop.include_in_text},
                 {"skip_special_tokens", request.stop.skip_special_tokens}};
  if (sampling.logprobs) params["logprobs"] = *sampling.logprobs;
  for (const char* name :
       {"seed", "prompt_logprobs", "logit_bias", "bad_words", "allowed_token_ids", "structured_outputs"}) {
    translation::copy_member(body, name, params);
  }
  Json rendered = {{"model", request.model->name()},
                   {"sampling_params", std::move(params)},
                   {"features", nullptr},
                   {"stream", request.reply.stream},
                   {"stream_options", nullptr},
                   {"cache_salt", text_or_null(request.cache_salt)},
                   {"priority", request.priority}};
  for (const char* name : {"model", "stream_options"}) translation::copy_member(body, name, rendered);
  return rendered;
}

void add_rendered_prompt(Json& rendered, const Prompt& prompt, const std::string& id) {
  rendered["request_id"] = id;
  rendered["token_ids"] = prompt.tokens;
  rendered["sampling_params"]["max_tokens"] = prompt.max_tokens;
}

}  // namespace

Json render_completions(const Field& body, const ServedModel& model) {
  constexpr size_t kMaxRepeatedBytes = size_t{32} << 20U;
  const GenerationRequest request = read_for_rendering(completions_dialect(), body, model);
  Json rendered = render_settings(body, request);
  if (dump_json(rendered).size() * request.prompts.size() > kMaxRepeatedBytes) {
    refuse("prompt", fmt::format("has too many prompts: their settings would take over {} bytes", kMaxRepeatedBytes));
  }
  WrittenList list;
  for (size_t index = 0; index < request.prompts.size(); ++index) {
    add_rendered_prompt(rendered, request.prompts[index], fmt::format("{}-{}", request.id, index));
    list.push_back(rendered);
  }
  return list.take();
}

Json render_chat(const Field& body, const ServedModel& model) {
  const GenerationRequest request = read_for_rendering(chat_dialect(), body, model);
  Json rendered = render_settings(body, request);
  add_rendered_prompt(rendered, request.prompts.front(), request.id);
  return rendered;
}

Json render_messages(const Field& body, const ServedModel& model) {
  const Json chat = translation::messages_translator()->read_request(body.json());
  return render_chat(Field(chat), model);
}

Json render_responses(const Field& body, const ServedModel& model) {
  const Json chat = translation::responses_translator()->read_request(body.json());
  return render_chat(Field(chat), model);
}

Json tokenize(const Field& body, const ServedModel& model) {
  model.find_adapter(body);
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
  model.find_adapter(body);
  const Json chat = translation::messages_prompt(body);
  return {{"input_tokens", encode_prompt_or_messages(Field(chat), model).size()}};
}

Json detokenize(const Field& body, const ServedModel& model) {
  model.find_adapter(body);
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
