#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// `table`, with every flag of `vllm serve` that it lacks, and with vLLM's other values for some that it has.
// A flag is refused if losing it could change an answer or lift a limit. Otherwise it is ignored, with a notice.
FlagTable with_vllm_flags(FlagTable table);

}  // namespace estafet
