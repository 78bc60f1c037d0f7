#include "api/intake.h"

#include <fmt/format.h>

#include <ctime>
#include <utility>

#include "api/request/answer_form.h"
#include "api/request/common_fields.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "http/request_headers.h"
#include "translation/translator.h"

namespace estafet::api {
namespace {

std::vector<std::shared_ptr<grammar::Matcher>> start_matchers(const std::shared_ptr<const grammar::Grammar>& compiled,
                                                              const GenerationRequest& request) {
  std::vector<std::shared_ptr<grammar::Matcher>> matchers;
  matchers.reserve(request.choice_count());
  for (int index = 0; index < request.choice_count(); ++index) {
    matchers.push_back(compiled ? grammar::start_matcher(compiled) : nullptr);
    if (request.thinking_budget) {
      matchers.back() = grammar::with_thinking_budget(matchers.back(), *request.thinking_budget,
                                                      detokenizer_for(request, index), request.syntax);
    }
    if (!request.resumed.empty() && request.resumed[index] && !matchers.back()->follow(*request.resumed[index])) {
      refuse("estafet_resume", fmt::format("has tokens for choice {} that its grammar does not allow", index));
    }
  }
  return matchers;
}

template <typename Find>
std::shared_ptr<const grammar::Grammar> grammar_or_refusal(const Find& find) {
  try {
    return find();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalid) throw;
    refuse_grammar(error.field(), error.what());
  }
}

}  // namespace

void Intake::read(std::shared_ptr<const ServedModel> model) {
  request->model = std::move(model);
  Json json = parse_json(std::exchange(body, {}), "the request body");
  read_transfer(Field(json));
  if (draining) fail(ErrorKind::kUnavailable, "the server is shutting down; send the request to another instance");
  if (translator) json = translator->read_request(json);

  const Field fields(json);
  if (const auto body_id = fields.find("request_id")) body_id->text(http::kMaxRequestIdBytes);
  http::check_request_id(request_id);
  const int ranks = request->model->options.data_parallel_size;
  if (pinned_rank && (*pinned_rank < 0 || *pinned_rank >= ranks)) {
    refuse(http::kRankHeader, fmt::format("must be from 0 to {}, as --data-parallel-size is {}", ranks - 1, ranks));
  }
  request->rank = pinned_rank;
  request->adapter = request->model->find_adapter(fields, adapter_digest);
  if (request->model->options.pooling) request->model->refuse_route();
  request->id = fmt::format("{}{}", dialect.names().id_prefix, request_id ? *request_id : random_hex(32));
  request->created = std::time(nullptr);

  read_settings(fields, *request);
  request->cache_salt = http::salt_in_scope(cache_scope, request->cache_salt);
  if (&dialect == &chat_dialect() && has_images_to_read(json, *request->model)) {
    body_with_images = std::make_shared<const Json>(std::move(json));
  } else {
    read_prompts(fields);
  }
}

void Intake::read_images(const std::atomic<bool>& abandoned) {
  const std::shared_ptr<const Json> json = std::move(body_with_images);
  const Field fields(*json);
  const bool truncates = fields.find("truncate_prompt_tokens").has_value();
  request->images = read_chat_images(fields, *request->model, request->cache_salt, truncates, abandoned);
  read_prompts(fields);
}

void Intake::read_prompts(const Field& fields) {
  dialect.read(fields, *request);
  finish_request(fields, *request);
  choices.reserve(request->choice_count());
  for (int index = 0; index < request->choice_count(); ++index) choices.emplace_back(*request, index);
  if (!request->grammar) {
    if (request->thinking_budget) matchers = start_matchers(nullptr, *request);
  } else if (const auto known = grammar_or_refusal([&] { return request->model->grammars->find(*request->grammar); })) {
    matchers = start_matchers(known, *request);
  }
}

void Intake::read_transfer(const Field& fields) {
  const std::optional<Field> body_id = fields.find("request_id");
  if (!request_id && body_id && body_id->json().is_string() && !body_id->text().empty()) request_id = body_id->text();
  const bool id_fits = request_id && request_id->size() <= http::kMaxRequestIdBytes;
  prompt_count = dialect.count_prompts(fields);
  request->transfer.read(fields, id_fits ? request_id : std::nullopt, request->model->options);
}

void Intake::compile(const std::atomic<bool>& abandoned) {
  const auto compiled =
      grammar_or_refusal([&] { return request->model->grammars->compile(*request->grammar, abandoned); });
  if (compiled) matchers = start_matchers(compiled, *request);
}

}  // namespace estafet::api
