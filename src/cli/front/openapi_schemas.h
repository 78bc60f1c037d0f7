#pragma once

#include "base/json_fwd.h"

namespace estafet {

// The JSON schemas of the bodies of requests and replies, by name.
Json openapi_schemas();

}  // namespace estafet
