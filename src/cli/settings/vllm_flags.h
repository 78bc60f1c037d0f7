#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags of `vllm serve` that Estafet does not act on: ignored where that is harmless, and otherwise refused.
FlagTable inactive_vllm_flags();

}  // namespace estafet
