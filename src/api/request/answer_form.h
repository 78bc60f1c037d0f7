#pragma once

#include <string_view>

#include "api/request/fields.h"
#include "api/request/generation_request.h"

// The fields that say what form an answer takes. They set the request's grammar and syntax.
namespace estafet::api {

// response_format, structured_outputs and the older guided_* fields.
void read_completion_form(const Field& body, GenerationRequest& request);

// Those, and the choice of tools. `prompt` is the rendered chat, which may have opened the answer's reasoning.
void read_chat_form(const Field& body, std::string_view prompt, GenerationRequest& request);

// Refuses the field that asked for a grammar.
[[noreturn]] void refuse_grammar(std::string_view path, std::string_view reason);

}  // namespace estafet::api
