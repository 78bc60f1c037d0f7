#pragma once

#include "api/request/fields.h"
#include "api/served_model.h"
#include "base/json_fwd.h"

// The replies of /tokenize, /v1/messages/count_tokens, /detokenize, /tokenizer_info and the /render routes.
namespace estafet::api {

Json tokenize(const Field& body, const ServedModel& model);
Json count_message_tokens(const Field& body, const ServedModel& model);
Json detokenize(const Field& body, const ServedModel& model);
Json tokenizer_info(const ServedModel& model);

// The tokens and the sampling settings that a body would run with. A completion gets a list, with one for each prompt.
Json render_completions(const Field& body, const ServedModel& model);
Json render_chat(const Field& body, const ServedModel& model);
Json render_messages(const Field& body, const ServedModel& model);
Json render_responses(const Field& body, const ServedModel& model);

}  // namespace estafet::api
