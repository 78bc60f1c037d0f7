#pragma once

#include <cstdint>
#include <string_view>

#include "api/request/fields.h"
#include "api/request/generation_request.h"

// How much a reply holds before it is written, in entries: one for each token, and one for each logprob.
namespace estafet::api {

// Of the prompts, for each choice that repeats one.
int64_t repeated_prompt_entries(const GenerationRequest& request);
int64_t entries_per_token(const GenerationRequest& request);

// Refuses a request that asks for too many. One that might merely grow too long is left to run.
void check_reply_size(const Field& body, const GenerationRequest& request);
[[noreturn]] void refuse_reply_size(std::string_view field, int64_t entries);

}  // namespace estafet::api
