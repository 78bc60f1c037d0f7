#pragma once

#include <string>
#include <vector>

#include "checkpoint/safetensors/scheme.h"
#include "cli/flags/flags.h"

// --quantization either rounds weights as they load or, as in vLLM, names the format that a checkpoint already has.

namespace estafet {

std::vector<std::string> quantization_choices();

// Throws if the flag names a format that the checkpoint does not declare.
void check_named_format(const Flags& flags, const QuantizationScheme& scheme, bool is_gguf);

}  // namespace estafet
