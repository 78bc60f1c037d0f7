#pragma once

#include <optional>
#include <string_view>

#include "api/request/fields.h"
#include "api/request/generation_request.h"

// The fields that every generation route shares.
namespace estafet::api {

// Sampling, stopping and the form of the reply. Needs request.model and request.transfer.
void read_settings(const Field& body, GenerationRequest& request);

// A count of likeliest tokens, within --max-logprobs. -1 stands for the whole vocabulary.
std::optional<int> read_logprob_count(const Field& body, std::string_view name, const ApiOptions& options);

// What can only be read or checked once the prompts are known.
void finish_request(const Field& body, GenerationRequest& request);

}  // namespace estafet::api
