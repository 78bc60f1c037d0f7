#pragma once

#include "api/reply/choice.h"
#include "api/request/generation_request.h"
#include "base/json_fwd.h"

// The three spellings of token scores. Each is null if the request did not ask for it, and holds
// WrittenLists.
namespace estafet::api {

// Parallel lists, with the prompt's tokens first when the delta echoes it.
Json completion_logprobs(const GenerationRequest& request, const ChoiceDelta& delta);

Json chat_logprobs(const GenerationRequest& request, const ChoiceDelta& delta);

// vLLM's extension: for each prompt token but the first, a map from token ids to scores.
Json prompt_logprobs(const GenerationRequest& request, const ChoiceDelta& delta);

}  // namespace estafet::api
