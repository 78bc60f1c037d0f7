#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "text/bpe/tokenizer_file.h"

namespace estafet::bpe {

// The tokenizer.json that Kimi's tiktoken.model and its tokenizer_config.json stand for. Throws Error.
TokenizerFile read_tiktoken_file(std::string_view lines, const Json& config);

}  // namespace estafet::bpe
