#pragma once

#include "api/options.h"
#include "cli/flags/flags.h"

namespace estafet {

// The flags for tool calls, reasoning and structured output.
FlagTable parser_flags();

void read_parser_flags(const Flags& flags, ApiOptions& options);

}  // namespace estafet
