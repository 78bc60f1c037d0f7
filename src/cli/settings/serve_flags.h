#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags of `estafet serve`, less front_flags(). A parent writes these on the command lines of its children.
FlagTable serve_flags();

// Those of them that a headless host has no use for.
FlagTable head_flags();

// `table`, with every flag of `vllm serve` that it lacks, and with vLLM's other values for some that it has.
// A flag is refused if losing it could change an answer or lift a limit. Otherwise it is ignored, with a notice.
FlagTable with_vllm_flags(FlagTable table);

}  // namespace estafet
