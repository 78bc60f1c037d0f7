#pragma once

#include <memory>

#include "base/json_fwd.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/weights.h"

// Shows a GGUF file as the Hugging Face checkpoint that it was converted from.
namespace estafet::gguf {

// As config.json. Throws if the architecture, a setting or a tensor's type is not supported.
Json translate_config(const File& file);

// Of the type that most weights have, or 0 if that is not quantised.
int typical_code_bits(const File& file);

// As eos_token_id.
Json find_end_tokens(const File& file);

// As generation_config.json.
Json translate_sampling_defaults(const File& file);

std::unique_ptr<Weights> open_weights(std::shared_ptr<const File> file);

}  // namespace estafet::gguf
