#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags of `estafet serve`. The positional one is "model". Those that a parent divides or replaces for its
// children: "host", "port", "threads", "gpu-memory-utilization", "kv-cache-memory-bytes", "kv-transfer-config".
FlagTable serve_flags();

// Those of them that a headless host has no use for.
FlagTable head_flags();

}  // namespace estafet
