#pragma once

#include "api/request/fields.h"
#include "api/served_model.h"
#include "base/json_fwd.h"

// The replies of /tokenize, /v1/messages/count_tokens, /detokenize and /tokenizer_info.
namespace estafet::api {

Json tokenize(const Field& body, const ServedModel& model);
Json count_message_tokens(const Field& body, const ServedModel& model);
Json detokenize(const Field& body, const ServedModel& model);
Json tokenizer_info(const ServedModel& model);

}  // namespace estafet::api
