#pragma once

#include "cli/flags/flags.h"

namespace estafet {

// The flags of `estafet serve`. The positional one is "model". Those that a parent divides or replaces for its
// children: "host", "port", "threads", "gpu-memory-utilization", "kv-cache-memory-bytes", "kv-transfer-config".
FlagTable serve_flags();

// Throws for whatever would stop `serve` and can be seen without the model. Logs nothing.
void check_serve_flags(const Flags& flags);

// Downloads the model and the tokenizer if need be, and points "model" and "tokenizer" at their folders, keeping the
// served name. Children started with `{"serve"} + flags.to_arguments(serve_flags())` then need no network.
void resolve_model_flags(Flags& flags);

}  // namespace estafet
