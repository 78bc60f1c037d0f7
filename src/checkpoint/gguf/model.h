#pragma once

#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/weights.h"

// Shows a GGUF file as the Hugging Face checkpoint that it was converted from.
namespace estafet::gguf {

// Divides each rotary frequency. It counts as configuration, not as a weight.
inline constexpr const char* kRopeFactorsTensor = "rope_freqs.weight";

// Throws for an architecture that is not supported.
std::string read_architecture(const File& file);
int read_head_size(const File& file);

// As config.json. Throws if the architecture, a setting or a tensor's type is not supported.
Json translate_config(const File& file);

// Of most matrices, or 0 if they are not quantised.
int typical_code_bits(const File& file);

// As generation_config.json.
Json translate_sampling_defaults(const File& file);

// `file` must outlive the result.
std::unique_ptr<Weights> open_weights(const File& file);

}  // namespace estafet::gguf
