#pragma once

#include "api/request/fields.h"

namespace estafet::api {

// Refuses the fields of OpenAI's and vLLM's that are not implemented. Ignoring one would give an answer that looks
// right and is not what was asked for. A value that asks for nothing passes.
void refuse_missing_features(const Field& body, int choices);

}  // namespace estafet::api
