#pragma once

#include <string_view>

#include "base/json_fwd.h"
#include "text/chat/sources.h"

// Reads the tokenizer.* keys of a GGUF file's `metadata`, an object whose strings are valid UTF-8.
namespace estafet {

namespace tokenizer {
struct TokenizerFile;
}

// The tokenizer.json that the keys stand for. Throws an Error that names the key at fault.
tokenizer::TokenizerFile read_gguf_tokenizer(const Json& metadata);

// Throws an Error that names `source`.
ChatTemplateFiles read_gguf_chat_templates(const Json& metadata, std::string_view source);

}  // namespace estafet
