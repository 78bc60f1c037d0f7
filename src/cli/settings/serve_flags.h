#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags of `estafet serve`. The positional one is "model". Those that a parent divides or replaces for its
// children: "host", "port", "threads", "gpu-memory-utilization", "kv-cache-memory-bytes", "kv-transfer-config".
FlagTable serve_flags();

// Those of them that a headless host has no use for.
FlagTable head_flags();

// `table`, with every flag of `vllm serve` that it lacks, and with vLLM's other values for some that it has.
// A flag is refused if losing it could change an answer or lift a limit. Otherwise it is ignored, with a notice.
FlagTable with_vllm_flags(FlagTable table);

}  // namespace estafet
