#pragma once

#include <string>
#include <string_view>

#include "bench/load.h"
#include "cli/flags/flags.h"

namespace estafet {

Flag client_key_flag();

// The header for `key`, or none if it is empty.
http::Headers bearer_header(const std::string& key);

// The server at `url`, which may end in /v1, with the key of client_key_flag(). Unless the flag `model_flag` names a
// model, it is the first that the server lists.
bench::Target find_client_target(const Flags& flags, const std::string& url, std::string_view model_flag,
                                 Duration timeout);

}  // namespace estafet
